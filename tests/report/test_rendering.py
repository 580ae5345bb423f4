import html
import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from backbench.report import rendering
from backbench.wording import printable

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@given(st.text("ab_*`|<>[]()!&;#\\~-+:/. \n", min_size=1).filter(lambda text: text == text.strip()))
def test_any_text_survives_a_markdown_table(text):
    rendered = MARKDOWN.render(f"| h |\n|---|\n| {rendering.markdown_text(text)} |")
    (cell,) = re.findall(r"<td>(.*)</td>", rendered)
    assert "<" not in cell and html.unescape(cell) == printable(text)
