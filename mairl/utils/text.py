"""Text files as users save them: in UTF-8 or UTF-16, and with any line ends."""

import tomllib
from pathlib import Path
from typing import Any

import webencodings

from mairl.errors import MairlError
from mairl.utils import files


def decoded(path: Path, content: bytes) -> str:
    """The text of a file in UTF-8, or in UTF-16 with a byte order mark, with \\n for line ends."""
    try:
        text, _ = webencodings.decode(content, "utf-8", "strict")
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        line = 1 + (before.count(b"\n") or before.count(b"\r"))
        raise MairlError(
            f"{path} is not {error.encoding.upper()} text: line {line} has the byte "
            f"{error.object[error.start]:#04x}. Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    with files.reading(path):
        text = decoded(path, path.read_bytes())
    try:
        return tomllib.loads(text + "\n")  # so that a fault in the last line has its number
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Put a path with backslashes in single quotes." * ("\\" in text)
        hint += " It has a no-break space: retype that as a plain one." * ("\xa0" in text)
        raise MairlError(f"{path} is not valid TOML: {error}.{hint}") from None
