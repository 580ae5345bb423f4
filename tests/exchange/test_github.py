"""`backbench comment`, against a local stand-in for GitHub."""

from pathlib import Path

from made_up_outcomes import judged, outcome


def test_one_comment_is_kept_up_to_date(cli, github):
    Path("empty").mkdir()
    assert (cli("comment", "empty").code, len(github)) == (0, 120)
    for verdict in "regressed", "improved":
        Path("c.json").write_text(outcome(judged("a", 2, verdict)).model_dump_json())
        assert cli("comment", "c.json", "--no-chart").stdout == github[-1]["html_url"] + "\n"
        assert len(github) == 121
        assert f"backbench: {verdict.title()}" in github[-1]["body"]
    cli("comment", "empty")
    assert "No verdict" in github[-1]["body"]
    assert all(other["body"].endswith("mine") for other in github[:-1])


def test_nothing_is_posted_for_an_old_commit_a_bad_file_or_a_weak_token(cli, github, monkeypatch):
    Path("c.json").write_text(outcome(judged("a", 2, "regressed")).model_dump_json())
    Path("bad.json").write_text('{"verdict": "fine"}')
    Path("event.json").write_text(Path("event.json").read_text().replace("abc", "old"))
    assert "No open pull request" in cli("comment", "c.json").stderr
    assert "bad.json: `verdict`" in cli("comment", "bad.json", "--pr", 7).stderr
    monkeypatch.setenv("GITHUB_TOKEN", "read")
    assert "pull-requests: write" in cli("comment", "c.json", "--pr", 7).stderr
    assert len(github) == 120
