"""Archive completion, after Grillotti et al. (2023), "Don't Bet on Luck Alone" (ARIA).

An evolution strategy moves a member to the centre of a cell beside it, and then takes on another
cell. That finds behaviours which random steps from a trained policy do not, and a member at the
centre stays in its cell when it is measured again.

We rank samples by fitness less the distance to the centre. The paper counts fitness only inside
the cell, but a trained policy would have lost its skill by then.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy

from mairl.config.parts import option
from mairl.errors import MairlError
from mairl.evolution.emitters.emitter import Scores
from mairl.evolution.emitters.es import EvolutionStrategy
from mairl.utils.parsers import whole

OFFER_INTERVAL = 4  # generations between two means that are offered to the archive
SMOOTHING = 0.15  # the latest generation's share in the estimate of the mean's position
ARRIVED = 0.25  # bins from the centre


class Target(NamedTuple):
    """The field names are checkpoint keys."""

    cell: np.ndarray  # -1 until the archive has a member
    deadline: np.ndarray  # the generation at which it is given up
    position: np.ndarray  # of the strategy's mean, in bins
    tries: np.ndarray  # of each cell


def spread(values: np.ndarray) -> float:
    """Return the standard deviation of the finite values, or 0 if there are none."""
    finite = values[np.isfinite(values)]
    return float(finite.std()) if len(finite) else 0.0


class ArchiveCompletion(EvolutionStrategy):
    name, keeps_skill, means = "aria", True, 1
    saved = ("gaussians", "target")
    cell_iters: int = option(40, "generations until a target cell is given up", whole(1))
    last_layer: bool = option(False, "only the actors' last layers are searched")
    # A strategy's mean drifts in every weight that it searches, and in thousands loses its skill.
    with_init: ClassVar = {"last_layer": True, "sigma": 0.15}
    with_init |= {"max_iter": 1600, "pop_size": 129, "n_repeats": 8}
    with_init |= {"learning_rate": 0.2, "final_evaluations": 128, "test_interval": 100}

    def begin(self) -> None:
        super().begin()
        if self.last_layer:
            if not hasattr(self, "layout"):
                raise MairlError("last_layer cannot act on plain vectors. Leave it out.")
            self.fixed = ~self.layout.in_last_layer
        nowhere, tries = np.zeros(len(self.archive.bins)), np.zeros(self.archive.cell_count, int)
        self.target = Target(np.array(-1), np.array(0), nowhere, tries)

    def candidates(self, generation: int) -> slice:
        """Offer only the mean, now and then: all the samples would fill the archive with luck."""
        return np.s_[-1:] if generation % OFFER_INTERVAL == 0 else np.s_[:0]

    def tell(self, generation: int, members: np.ndarray, scores: Scores) -> dict[str, Any]:
        if not len(self.archive.occupied):
            self.move(self.by_strategy(scores.fitness))
            return {}
        positions, position = self.archive.position(scores.descriptors), self.target.position
        if np.isfinite(positions[-1]).all():
            position = position + SMOOTHING * (positions[-1] - position)
        self.target = self.target._replace(position=position)
        distance = np.linalg.norm(way := self.centre(self.target.cell.clip(0)) - position)
        is_over = distance < ARRIVED or generation >= self.target.deadline
        if is_over and generation % OFFER_INTERVAL == 0:
            self.next_target(generation)
        else:
            progress = positions @ way / max(distance, ARRIVED)
            # However wide a bin is, progress counts at least as much as fitness in the ranks.
            even = spread(scores.fitness) / max(spread(progress), 1e-12)
            self.move(self.by_strategy(scores.fitness + max(self.worth_of_a_bin, even) * progress))
        return {"target_cell": int(self.target.cell)}

    @property
    def worth_of_a_bin(self) -> float:
        """Return the fitness that is given up to come one bin nearer: the archive's whole range."""
        elites, lowest = self.archive.fitness[self.archive.occupied], self.archive.min_fitness
        return max(elites.max() - (lowest if np.isfinite(lowest) else elites.min()), 1e-12)

    def centre(self, cell: np.ndarray) -> np.ndarray:
        return self.archive.bins_at(cell[None])[0] + 0.5

    def next_target(self, generation: int) -> None:
        """Aim at the least tried cell in or beside the archive, with the fittest neighbour."""
        archive, tries, known = self.archive, self.target.tries.copy(), self.archive.entries
        # A member that was evaluated only a few times may be somewhere else.
        known = known.at(known.evaluations >= min(known.evaluations.max(), 2 * OFFER_INTERVAL))
        best = np.full(archive.bins, -np.inf)
        np.maximum.at(best, tuple(archive.bins_of(known.descriptors).T), known.fitness)
        near = scipy.ndimage.maximum_filter(
            best, footprint=scipy.ndimage.generate_binary_structure(best.ndim, 1)
        ).ravel()
        cell = np.array(np.lexsort([-near, tries, near == -np.inf])[0])
        tries[cell] += 1
        positions = archive.position(known.descriptors)
        distances = np.linalg.norm(positions - self.centre(cell), axis=1)
        source = np.argmax(known.fitness - self.worth_of_a_bin * distances)
        deadline = np.array(generation + self.cell_iters)
        self.target = Target(cell, deadline, positions[source], tries)
        self.gaussians = self.kind.around(known.members[source, None], self.sigma)
