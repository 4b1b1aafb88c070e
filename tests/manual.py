"""The manual's examples."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    """Yield each code block in `language`, with where it is."""
    for page in pages:
        text = page.read_text()
        for found in re.finditer(rf"(?ms)^```{language}\n(.*?)^```$", text):
            yield f"{page.name}:{text.count(chr(10), 0, found.start()) + 1}", found[1]


def examples(language, wanted=bool):
    """Return the blocks that are `wanted`, as a test's parameters."""
    return [pytest.param(code, id=place) for place, code in blocks(language) if wanted(code)]
