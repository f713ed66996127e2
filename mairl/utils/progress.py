"""Progress through a list of long steps."""

import logging
from collections.abc import Collection, Iterator
from typing import TypeVar

from tqdm import tqdm

LINES = 10  # at most

Item = TypeVar("Item")
log = logging.getLogger("mairl")


def with_progress(items: Collection[Item], stage: str, unit: str) -> Iterator[Item]:
    """Yield the items, with a bar on a terminal, and elsewhere a few lines in the log."""
    bar = tqdm(items, stage, unit=f" {unit}", disable=None)
    for done, item in enumerate(bar):
        if bar.disable and done % -(-len(items) // LINES) == 0:
            log.info("%s: %d of %d %s", stage, done + 1, len(items), unit)
        yield item
