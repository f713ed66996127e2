"""MAP-Elites under noise, on plain vectors whose true fitness and descriptors are known."""

import numpy as np
import pytest

from mairl.config.resolution import assemble
from mairl.evolution.archive import Entries, GridArchive
from mairl.evolution.closing import keep_distinct
from mairl.evolution.control_variate import ControlVariate
from mairl.evolution.emitters.emitter import Scores
from mairl.evolution.grid_search import EMITTERS, GridSearch
from mairl.evolution.scheduler import Scheduler
from mairl.storage import archives

ROBUST = {"depth": 4, "reevaluations": 0.25}


def entries(*rows):
    """Each row is a member's only weight, its fitness, its descriptor and its evaluations."""
    members, fitness, descriptors, evaluations = np.array(rows, float).T
    return Entries(members[:, None], fitness, descriptors[:, None], evaluations.astype(int))


def scheduler(emitter, **options):
    sizes = {"pop_size": 33, "sigma": 0.05, "iso_sigma": 0.02, "num_emitters": 1}
    settings = assemble(GridSearch(), {"emitter": emitter}, False)[0].bind(**sizes | options)
    archive = GridArchive(6, [(-1, 1)] * 2, (5, 5), settings.depth, settings.min_fitness)
    return Scheduler(settings, archive, start=np.zeros(6, np.float32))


def search(own, generations):
    """The descriptors are the first two weights. Most of the noise is shared by a generation."""
    for generation in generations:
        members, rng = own.ask(generation), np.random.default_rng([1, generation])
        noise = rng.normal(0, 0.4, 3) + rng.normal(0, 0.03, [len(members), 3])
        values = np.column_stack([-np.square(members).sum(axis=1), members[:, :2]]) + noise
        unused = np.zeros(len(members))
        own.tell(generation, members, Scores(values[:, 0], unused, values[:, 1:], unused))
    return own.archive


def truth(archive):
    """The cells that its members really fill, and the mean error of their descriptors."""
    kept = archive.entries
    true = kept.members[:, :2]
    return len(set(archive.cells_of(true))), np.abs(kept.descriptors - true).mean()


@pytest.mark.parametrize("emitter", EMITTERS.table)
def test_the_robust_archive_has_its_members_where_they_belong(emitter):
    robust = search(scheduler(emitter, min_fitness=-3, **ROBUST), range(500))
    filled, error = truth(robust)
    assert filled >= max(0.9 * len(robust.occupied), 15) and error < 0.05


def test_the_plain_archive_does_not():
    plain = search(scheduler("iso-line", depth=1, reevaluations=0), range(500))
    filled, error = truth(plain)
    assert filled < 0.2 * len(plain.occupied) and error > 0.3


@pytest.mark.parametrize("emitter", EMITTERS.table)
def test_each_emitter_resumes_exactly(emitter, tmp_path):
    whole, first, second = (scheduler(emitter, **ROBUST) for _ in range(3))
    search(whole, range(60)), search(first, range(27))
    arrays = archives.to_arrays({"search": first.state()})
    archives.write_archive(tmp_path / "a.npz", "checkpoint", {}, arrays)
    second.restore(archives.read_archive(tmp_path / "a.npz"))
    search(second, range(27, 60))
    np.testing.assert_equal(second.state(), whole.state())


def test_a_member_moves_to_the_cell_of_its_mean_and_the_next_takes_its_place():
    archive = GridArchive(1, [(0, 2)], (2,), 2, None)
    archive.add(entries((7, 10, 0.9, 1), (8, 5, 0.5, 1)))
    archive.update(np.array([0]), np.array([2.0]), np.array([[1.9]]))
    np.testing.assert_allclose(np.column_stack(archive.entries), [[8, 5, 0.5, 1], [7, 6, 1.4, 2]])


def test_lucky_newcomers_do_not_push_out_a_member_that_is_well_known():
    archive = GridArchive(1, [(0, 2)], (2,), 2, None)
    archive.add(entries((1, 0, 0.5, 30)))
    archive.add(entries((2, 5, 0.5, 1), (3, 6, 0.5, 1), (4, 4, 0.5, 1)))
    assert archive.entries.members.ravel().tolist() == [3, 1]


@pytest.mark.parametrize(("error", "kept"), [(0.1, [1, 3]), (0, [1, 2])])
def test_one_behaviour_at_a_border_claims_one_cell(error, kept):
    grid = GridArchive(1, [(0, 2)], (2,), 1, None)
    measured = entries((1, 9, 0.95, 1), (2, 8, 1.05, 1), (3, 7, 1.6, 1))
    assert keep_distinct(grid, measured, np.array([error])).members.ravel().tolist() == kept


def test_the_control_removes_only_the_luck_that_the_members_share():
    control, rng = ControlVariate.blank(2), np.random.default_rng(0)
    for luck, unrelated in [*rng.normal(size=(300, 2)), (2, 2)]:
        control, found = control.update(np.array([5 + luck, unrelated]), np.full([4, 2], luck))
    assert found == pytest.approx([2, 0], abs=0.3)
