"""Stores a comment's images in the repository, through GitHub's API and without a checkout.

Each set of images is one commit without parents, on a new ref that is never moved. So jobs that run
at once share nothing that one could overwrite, and removing a ref breaks no other comment's links.
The refs are not branches or tags, so a clone doesn't fetch them and no workflow starts on them.
A link names the commit, so new images have new addresses, which no cache has seen.
"""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote

from backbench.errors import BackbenchError
from backbench.exchange.github_api import Api, GitHubError

NAMESPACE = "backbench/charts"
KEPT_OF_CLOSED = 200
"""How many refs of closed pull requests are kept, newest first."""
MAX_REMOVALS = 20
"""The most refs that one command prunes, which keeps it within GitHub's rate limits."""
MAX_IMAGES = 40
MAX_MIB = 8
_NAME = re.compile(r"(?P<pull>[0-9]+)/(?P<stored>[0-9]{8}T[0-9]{6}Z)-[0-9a-f]{12}")


@dataclass(frozen=True)
class StoredImages:
    name: str
    """The ref's name within the namespace."""
    urls: dict[str, str]


def store(api: Api, pull: int, key: str, images: Mapping[str, bytes]) -> StoredImages:
    """Put images on a new ref, and return their addresses by file name."""
    if len(images) > MAX_IMAGES or sum(map(len, images.values())) > MAX_MIB * 2**20:
        raise BackbenchError(f"a comment has at most {MAX_IMAGES} images, of {MAX_MIB} MiB in all")
    entries = [
        {"path": name, "mode": "100644", "type": "blob", "sha": _store_blob(api, content)}
        for name, content in images.items()
    ]
    tree = api.call("POST", "git/trees", {"tree": entries})["sha"]
    # A number after a `#` would put the commit in the pull request's timeline.
    message = f"Store backbench's charts for pull request {pull}\n\nComment: {quote(key)}"
    commit = api.call("POST", "git/commits", {"message": message, "tree": tree, "parents": []})
    sha = commit["sha"]
    name = f"{pull}/{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{sha[:12]}"
    try:
        api.call("POST", "git/refs", {"ref": f"refs/{NAMESPACE}/{name}", "sha": sha})
    except GitHubError as error:
        if "already exists" not in str(error):  # an attempt whose answer was lost has made it
            raise
    return StoredImages(name, {file: f"{api.web_url}/raw/{sha}/{quote(file)}" for file in images})


def remove(api: Api, name: str) -> None:
    """Remove one of our refs. Another job may have done so already."""
    if not _NAME.fullmatch(name):  # the name may come from a comment that someone has edited
        return
    try:
        api.call("DELETE", f"git/refs/{NAMESPACE}/{name}")
    except GitHubError as error:
        if "does not exist" not in str(error):
            raise


def prune(api: Api) -> None:
    """Remove the oldest refs of closed pull requests. Those of open ones always stay."""
    refs = api.call("GET", f"git/matching-refs/{NAMESPACE}/")
    names = (_NAME.fullmatch(ref["ref"].removeprefix(f"refs/{NAMESPACE}/")) for ref in refs)
    own = sorted(filter(None, names), key=lambda name: name["stored"])
    if len(own) <= KEPT_OF_CLOSED:
        return
    still_open = {pull["number"] for pull in api.pages("pulls", state="open")}
    closed = [name for name in own if int(name["pull"]) not in still_open]
    for name in closed[:-KEPT_OF_CLOSED][:MAX_REMOVALS]:
        # A list misses an entry if another one closes between two of its pages.
        if _is_closed(api, int(name["pull"])):
            remove(api, name[0])


def _is_closed(api: Api, pull: int) -> bool:
    try:
        return bool(api.call("GET", f"pulls/{pull}")["state"] == "closed")
    except GitHubError as error:
        if error.status == 404:  # GitHub hides the pull requests of accounts that it has banned
            return True
        raise


def _store_blob(api: Api, content: bytes) -> str:
    blob = {"content": base64.b64encode(content).decode(), "encoding": "base64"}
    return str(api.call("POST", "git/blobs", blob)["sha"])
