"""Which episodes count, when many copies of an env are evaluated at once."""

from typing import NamedTuple

import numpy as np


class Finished(NamedTuple):
    number: int  # among its copy's episodes
    copy: int
    total: np.ndarray  # the undiscounted return: one number, or one per agent
    length: int
    step: int  # in which it ended, counted from 0


class EpisodeQuota:
    """Each copy counts a fixed number of whole episodes, and its later ones are ignored.

    Keeping the first episodes to finish would favour short ones.
    """

    def __init__(self, wanted: np.ndarray) -> None:
        self.wanted = wanted
        self.counts = np.zeros(len(wanted), int)
        self.ages = np.zeros(len(wanted), int)
        self.running, self.steps = np.zeros(()), 0
        self.finished: list[Finished] = []

    @property
    def unfinished(self) -> np.ndarray:
        return self.counts < self.wanted

    @property
    def cut(self) -> int:
        """Return how many episodes that would count are under way."""
        return int((self.unfinished & (self.ages > 0)).sum())

    @property
    def in_order(self) -> list[Finished]:
        """Return every copy's first episode, then its second, however soon each one ended."""
        return sorted(self.finished, key=lambda each: (each.number, each.copy))

    def add(self, reward: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Add one step of every copy, and return the copies in which it counts."""
        counted = self.unfinished
        self.running = self.running + reward.astype(np.float64)
        self.ages += 1
        for copy in np.flatnonzero(ended & counted):
            total, length = self.running[copy].copy(), int(self.ages[copy])
            number = int(self.counts[copy])
            self.finished.append(Finished(number, int(copy), total, length, self.steps))
        self.steps += 1
        self.counts += ended & counted
        self.running[ended], self.ages[ended] = 0, 0
        return counted
