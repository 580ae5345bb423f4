"""What the stand-in for GitHub holds, and what each request of the API does to it."""

import base64
import hashlib
import itertools
import re
from datetime import UTC, datetime, timedelta

BOT = {"login": "github-actions[bot]", "type": "Bot"}
MAX_BODY_CHARACTERS = 65536


class AnswerError(Exception):
    def __init__(self, status, message, **more):
        self.status, self.body = status, {"message": message, **more}


class GitHubState:
    def __init__(self, web_url):
        self.web_url = web_url
        self.pulls, self.issues, self.comments = {}, [], []
        self.refs, self.objects = {}, {}
        self._clock = itertools.count(1)

    def run_event(self, pull, sha=None, conclusion="success", workflow="Benchmark"):
        """Open or push to a fork's pull request, and return the event that ends a run on it."""
        known = self.pulls.setdefault(pull, {"number": pull, "state": "open"})
        sha = sha or known.get("head", {}).get("sha") or "abc"
        known["head"] = {"sha": sha, "label": f"fork:topic-{pull}"}
        number = next(self._clock)
        started = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=number)
        run = {
            "id": number,
            "name": workflow,
            "event": "pull_request",
            "conclusion": conclusion,
            "run_started_at": f"{started:%Y-%m-%dT%H:%M:%SZ}",
            "head_sha": sha,
            "head_branch": f"topic-{pull}",
            "head_repository": {"owner": {"login": "fork"}},
            "pull_requests": [],
        }
        return {"action": "completed", "workflow": {"name": workflow}, "workflow_run": run}

    def bodies(self, number=7):
        return [comment["body"] for comment in self.comments if comment["on"] == number]

    def list_pulls(self, sent):
        pulls = _in_state(self.pulls.values(), sent)
        return _page([p for p in pulls if sent.get("head") in (None, p["head"]["label"])], sent)

    def get_pull(self, sent, number):
        return _one(self.pulls.values(), "number", number)

    def list_issues(self, sent):
        """List issues, newest first. As on GitHub, pull requests are among them."""
        author = {"login": "fork", "type": "User"}
        pulls = [pull | {"pull_request": {}, "user": author} for pull in self.pulls.values()]
        issues = sorted(_in_state(self.issues + pulls, sent), key=lambda one: -one["number"])
        return _page([i for i in issues if sent.get("creator") in (None, i["user"]["login"])], sent)

    def create_issue(self, sent):
        number = max([0, *self.pulls, *(issue["number"] for issue in self.issues)]) + 1
        issue = {"id": 9000 + next(self._clock), "number": number, "state": "open"}
        issue |= {"html_url": f"{self.web_url}/issues/{number}", "title": sent["title"]}
        self.issues.append(issue | {"user": sent["user"], "body": _body(sent)})
        return self.issues[-1]

    def edit_issue(self, sent, number):
        issue = _one(self.issues, "number", number)
        _body(sent)
        issue.update({name: sent[name] for name in ("title", "body", "state") if name in sent})
        return issue

    def list_comments(self, sent, number):
        _one([*self.pulls.values(), *self.issues], "number", number)
        return _page([comment for comment in self.comments if comment["on"] == number], sent)

    def create_comment(self, sent, number):
        _one([*self.pulls.values(), *self.issues], "number", number)
        own_id, kind = next(self._clock), "pull" if number in self.pulls else "issues"
        url = f"{self.web_url}/{kind}/{number}#issuecomment-{own_id}"
        comment = {"id": own_id, "on": number, "html_url": url}
        self.comments.append(comment | {"user": sent["user"], "body": _body(sent)})
        return self.comments[-1]

    def edit_comment(self, sent, own_id):
        comment = _one(self.comments, "id", own_id)
        comment["body"] = _body(sent)
        return comment

    def create_blob(self, sent):
        is_base64 = sent.get("encoding") == "base64"
        content = base64.b64decode(sent["content"]) if is_base64 else sent["content"].encode()
        return self._add("blob", content)

    def create_tree(self, sent):
        for entry in sent["tree"]:
            self._get(entry["sha"], entry["type"])
        return self._add("tree", {entry["path"]: entry["sha"] for entry in sent["tree"]})

    def create_commit(self, sent):
        self._get(sent["tree"], "tree")
        commit = {"tree": sent["tree"], "parents": sent.get("parents", [])}
        return self._add("commit", commit | {"message": sent["message"], "at": next(self._clock)})

    def create_ref(self, sent):
        if not re.fullmatch(r"refs(/[\w-][\w.-]*){2,}", ref := sent["ref"]):
            raise AnswerError(422, f"{ref} is not a valid ref name.")
        if ref in self.refs:
            raise AnswerError(422, "Reference already exists")
        self._get(sent["sha"], "commit")
        self.refs[ref] = sent["sha"]
        return self.list_refs(sent, ref.removeprefix("refs/"))[0]

    def list_refs(self, sent, start):
        refs = sorted(ref for ref in self.refs if ref.startswith(f"refs/{start}"))
        return [{"ref": ref, "object": {"type": "commit", "sha": self.refs[ref]}} for ref in refs]

    def delete_ref(self, sent, name):
        if not self.refs.pop(f"refs/{name}", None):
            raise AnswerError(422, "Reference does not exist")

    def raw(self, commit, path):
        """Read a file. GitHub may collect a commit that no ref reaches; here that is at once."""
        reached = list(self.refs.values())
        for sha in reached:
            reached += self.objects[sha][1]["parents"] if sha in self.objects else []
        if commit in reached:
            tree = self._get(self._get(commit, "commit")["tree"], "tree")
            if path in tree:
                return self._get(tree[path], "blob")
        raise AnswerError(404, "Not Found")

    def _add(self, kind, content):
        sha = hashlib.sha1(repr((kind, content)).encode()).hexdigest()
        self.objects[sha] = kind, content
        return {"sha": sha}

    def _get(self, sha, kind):
        found, content = self.objects.get(sha, (None, None))
        if found != kind:
            raise AnswerError(422, "Object does not exist")
        return content


def _one(items, name, value):
    for item in items:
        if item[name] == value:
            return item
    raise AnswerError(404, "Not Found")


def _in_state(items, sent):
    return [item for item in items if sent.get("state", "open") in ("all", item["state"])]


def _page(items, sent):
    size = min(int(sent.get("per_page", 30)), 100)
    return items[size * (int(sent.get("page", 1)) - 1) :][:size]


def _body(sent):
    if len(body := sent.get("body", "")) > MAX_BODY_CHARACTERS:
        problem = f"Body is too long (maximum is {MAX_BODY_CHARACTERS} characters)"
        raise AnswerError(422, "Validation Failed", errors=[{"field": "body", "message": problem}])
    return body
