"""How large and how deep a file may be. Real recordings stay far below these."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mairl.errors import MairlError

MOST_BYTES = 4 * 2**30
MOST_DEPTH = 32
# A small file may unpack to this much, and a larger one to this many times its size.
ALWAYS_ALLOWED, MOST_GROWTH = 64 * 2**20, 200


def unpacked_limit(packed: int) -> int:
    return min(MOST_BYTES, max(ALWAYS_ALLOWED, MOST_GROWTH * packed))


def allowed_bytes(path: Path) -> int:
    return unpacked_limit(path.stat().st_size)


def check_size(path: Path, size: int) -> None:
    if size > allowed_bytes(path):
        raise MairlError(
            f"{path} holds or claims over {allowed_bytes(path) / 2**20:,.0f} MiB, the limit for a "
            "file of its size. If that is real, save it uncompressed, in files under 4 GiB."
        )


def inflate(packed: bytes, most: int) -> bytes:
    unpacker = zlib.decompressobj()
    content = unpacker.decompress(packed, most)
    if len(content) < most and not unpacker.eof:
        raise EOFError("it ends early")
    return content


def head(opener: Callable[[io.BytesIO], Any], packed: bytes, most: int) -> bytes:
    with opener(io.BytesIO(packed)) as file:
        content = bytearray()
        while len(content) < most and (part := file.read(2**24)):  # read(most) would reserve it all
            content += part
        return bytes(content)


UNPACKERS: dict[tuple[bytes, ...], Callable[[bytes, int], bytes]] = {
    (b"\x1f\x8b",): partial(head, gzip.open),
    (b"BZh",): partial(head, bz2.open),
    (b"\xfd7zXZ",): partial(head, lzma.open),
    (b"x\x01", b"x^", b"x\x9c", b"x\xda"): inflate,  # joblib's usual compression
}


def unpacked(path: Path) -> bytes:
    """A file's content, whatever it was compressed with."""
    check_size(path, path.stat().st_size)
    content = path.read_bytes()
    for marks, unpack in UNPACKERS.items():
        if content.startswith(marks):
            try:
                content = unpack(content, allowed_bytes(path) + 1)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise MairlError(
                    f"{path} is cut short or damaged ({error}). Copy it again."
                ) from None
            check_size(path, len(content))
            break
    return content
