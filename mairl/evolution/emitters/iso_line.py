"""The Iso+LineDD operator of Vassiliades and Mouret (2018). From two random elites a and b,

child = a + iso_sigma * N(0, I) + line_sigma * N(0, 1) * (b - a)
"""

import numpy as np

from mairl.evolution.emitters.emitter import Emitter, Inputs


class IsoLine(Emitter):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        assert inputs.archive is not None
        self.archive = inputs.archive

    def ask(self, generation: int) -> np.ndarray:
        rng, count = self.rng(generation), self.settings.pop_size
        iso, line = np.float32(self.settings.iso_sigma), np.float32(self.settings.line_sigma)
        children = iso * rng.standard_normal([count, len(self.start)], np.float32)
        if not len(occupied := self.archive.occupied):
            return self.start + children
        a, b = self.archive.members[rng.choice(occupied, [2, count])]
        return a + children + line * rng.standard_normal([count, 1], np.float32) * (b - a)
