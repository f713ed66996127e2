"""A search: an emitter and, for MAP-Elites, the archive that it fills."""

from typing import Any

import numpy as np

from mairl.evolution.archive import Entries, GridArchive
from mairl.evolution.control_variate import ControlVariate
from mairl.evolution.emitters.emitter import Emitter, Scores
from mairl.evolution.search import Scoring
from mairl.storage import archives


class Scheduler:
    """A generation is the emitter's members, then those to evaluate again, then the control."""

    def __init__(self, search: Scoring, archive: GridArchive | None, **inputs: Any) -> None:
        """`inputs` become attributes of the emitter. They must include `start`."""
        self.search, self.archive = search, archive
        self.emitter: Emitter = search.emitter.bind({"search": search, "archive": archive} | inputs)
        self.emitter.begin()
        self.again = np.zeros(0, int)  # the slots of those members
        self.control: ControlVariate | None = None
        if self.archive and self.search.reevaluations:
            self.control = ControlVariate.blank(1 + len(self.archive.bins))

    @property
    def fittest(self) -> np.ndarray | None:
        if self.archive is None:
            return self.emitter.fittest
        return next((self.archive.members[cell].copy() for cell in self.archive.ranked), None)

    def ask(self, generation: int) -> np.ndarray:
        members = self.emitter.ask(generation)
        if self.archive is None or self.control is None:
            return members
        self.again = self.archive.least_certain(self.search.reevaluated)
        return np.concatenate(
            [members, self.archive.slots.members[self.again], [self.emitter.start]]
        )

    def tell(self, generation: int, members: np.ndarray, scores: Scores) -> dict[str, Any]:
        if self.archive is None:
            return self.emitter.tell(generation, members, scores)
        if self.control is not None:
            values = np.column_stack([scores.fitness, scores.descriptors])
            self.control, luck = self.control.update(values[-1], values[:-1])
            members, scores = members[:-1], scores.at(np.s_[:-1])
            scores = scores._replace(
                fitness=scores.fitness - luck[0], descriptors=scores.descriptors - luck[1:]
            )
        count = len(members) - len(self.again)
        members, new, again = members[:count], scores.at(np.s_[:count]), scores.at(np.s_[count:])
        if len(self.again):
            self.archive.update(self.again, again.fitness, again.descriptors)
        entries = Entries(members, new.fitness, new.descriptors, np.ones(count, int))
        entered = self.archive.add(entries.at(self.emitter.candidates(generation)))
        metrics = self.emitter.tell(generation, members, new)
        return {"entered": entered} | metrics

    def state(self, shown: GridArchive | None = None) -> dict[str, Any]:
        """Return the arrays of a checkpoint. RUN@CELL reads `shown`, by default the archive."""
        if self.archive is None:
            return self.emitter.state()
        shown = shown or self.archive
        cells = shown.occupied
        grid = {"bins": np.array(shown.bins), "cells": shown.bins_at(cells)}
        grid |= {"fitness": shown.fitness[cells], "members": shown.members[cells]}
        own = {"archive": self.archive.entries, "control": self.control or ()}
        return self.emitter.state() | grid | own

    def restore(self, checkpoint: archives.Archive) -> None:
        self.emitter.restore(checkpoint)
        if self.archive is not None:
            stored = (checkpoint.arrays[f"search/archive/{name}"] for name in Entries._fields)
            self.archive.add(Entries(*stored))
        if self.control is not None:
            self.control = ControlVariate(*checkpoint.read_like(self.control, "search/control"))
