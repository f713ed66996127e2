"""Text files as users save them: in any common encoding, and with any line ends."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from mairl.errors import MairlError
from mairl.utils import files


def decoded(content: bytes) -> str:
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")


def read_toml(path: Path) -> dict[str, Any]:
    with files.reading(path):
        text = decoded(path.read_bytes()).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text + "\n")  # so that a fault in the last line has its number
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Put a path with backslashes in single quotes." * ("\\" in text)
        hint += " It has a no-break space: retype that as a plain one." * ("\xa0" in text)
        raise MairlError(f"{path} is not valid TOML: {error}.{hint}") from None
