"""Users' names in pictures."""

from functools import cache
from pathlib import Path

from matplotlib import font_manager, get_data_path

from mairl.evaluation.report.markup import printable


def font_file(name: str) -> Path:
    return Path(get_data_path(), "fonts", "ttf", f"{name}.ttf")


@cache
def letters() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_file("DejaVuSans")).get_charmap())


def drawable(text: str) -> str:
    """Return the text with a code for each letter that the font lacks, so that names differ."""
    return "".join(c if ord(c) in letters() else f"<U+{ord(c):04X}>" for c in printable(text))
