"""`python -m manual` refreshes the guides, generates the reference, or builds the site."""

import argparse
import shutil
import sys
import time
from pathlib import Path

from manual import guides, site
from manual.guide_format import GuideError
from manual.site import SiteError


def refresh_guides(names: list[str], backbench: str) -> int:
    """Refresh the named guides, or all. Return how many of them failed."""
    program = shutil.which(backbench)
    if program is None:
        sys.exit(f"error: found no program {backbench}")
    pages = {page.stem: page for page in sorted(guides.GUIDES.glob("*.md"))}
    if unknown := [name for name in names if name not in pages]:
        sys.exit(f"error: no guide {', '.join(unknown)}; there are {', '.join(pages)}")
    run, failures = guides.in_environment(Path(program).absolute().parent), 0
    for name in names or pages:
        started = time.monotonic()
        try:
            guides.refresh(pages[name], run)
        except GuideError as error:
            failures += 1
            print(f"{name}: {error}", file=sys.stderr)
        else:
            print(f"{name}: {time.monotonic() - started:.0f} s", flush=True)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser("python -m manual")
    commands = parser.add_subparsers(dest="command", required=True)
    following = commands.add_parser("guides", help="run the guides, and rewrite their output")
    following.add_argument("names", nargs="*", metavar="GUIDE", help="by default, all of them")
    following.add_argument(
        "--backbench", default="backbench", metavar="PROGRAM", help="by default, the one on PATH"
    )
    commands.add_parser("reference", help="generate the reference pages from the code")
    building = commands.add_parser("site", help="build the manual as a searchable site")
    building.add_argument("-o", "--output", type=Path, default=Path("site"), metavar="DIR")
    arguments = parser.parse_args()
    if arguments.command == "guides":
        sys.exit(1 if refresh_guides(arguments.names, arguments.backbench) else 0)
    elif arguments.command == "reference":
        from manual import reference  # the other two commands work without backbench's libraries

        reference.write()
    else:
        try:
            site.build(site.ROOT / "docs", arguments.output)
        except SiteError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
