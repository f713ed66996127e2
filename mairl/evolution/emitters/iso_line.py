"""The Iso+LineDD operator of Vassiliades and Mouret (2018). From two random elites a and b,

child = a + iso_sigma * N(0, I) + line_sigma * N(0, 1) * (b - a)
"""

import numpy as np

from mairl.config.parts import option
from mairl.errors import MairlError
from mairl.evolution.emitters.emitter import Emitter
from mairl.utils.parsers import NON_NEGATIVE


class IsoLine(Emitter):
    name = "iso-line"
    iso_sigma: float = option(0.1, "size of the Gaussian noise added to a child", NON_NEGATIVE)
    line_sigma: float = option(
        0.3, "size of a child's step along the line between two elites", NON_NEGATIVE
    )

    def check(self) -> None:
        if not self.iso_sigma:
            raise MairlError("with --iso-sigma 0 all members would be the same. Give more than 0.")

    def ask(self, generation: int) -> np.ndarray:
        rng, count = self.rng(generation), self.search.pop_size
        iso, line = np.float32(self.iso_sigma), np.float32(self.line_sigma)
        children = iso * rng.standard_normal([count, len(self.start)], np.float32)
        if not len(occupied := self.archive.occupied):
            return self.start + children
        a, b = self.archive.members[occupied[rng.integers(len(occupied), size=(2, count))]]
        return a + children + line * rng.standard_normal([count, 1], np.float32) * (b - a)
