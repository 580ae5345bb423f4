"""Follows each guide as it is written, with its real models."""

import sys
from pathlib import Path

import pytest

from manual import guide_format, guides


@pytest.mark.runtime
@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", sorted(guides.GUIDES.glob("*.md")), ids=lambda page: page.stem)
def test_a_guide_works_as_it_is_written(page, tmp_path):
    text, run = page.read_text("utf-8"), guides.in_environment(Path(sys.executable).parent)
    try:
        new, pictures = guides.follow(text, tmp_path, run)
    except guide_format.GuideError as error:
        if "can't be reached" not in str(error):
            raise
        pytest.skip(str(error))
    assert len(guide_format.steps(new)) == len(guide_format.steps(text))
    assert all(picture.startswith(b"\x89PNG") for picture in pictures.values())
