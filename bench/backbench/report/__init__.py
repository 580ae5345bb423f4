"""From run records to a terminal table, Markdown, CSV, charts and a page."""
