"""DAgger: which steps its expert labels, and whole runs."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import ORIGINAL_PICKLE, outcome

import mairl
from mairl.algorithms.dagger import kept_rows


@pytest.mark.parametrize("length", [1, 50])
def test_late_steps_are_labelled_as_often_as_early_ones(length):
    played = SimpleNamespace(steps=1200, first_rows=np.array([0]), lengths=np.array([1200]))
    drawn = np.array([kept_rows(played, 1000, length, seed) for seed in range(20)])
    assert (np.diff(drawn) > 0).all() and np.mean(drawn >= 1000) == pytest.approx(1 / 6, abs=0.02)
    sequences = drawn.reshape(-1, length)  # as a recurrent policy needs them
    assert (np.diff(sequences) == 1).all() and not (sequences[:, 0] % length).any()


class Stubborn:
    """An expert whose actions are a function of each agent's observation."""

    def act(self, observations):
        return {agent: int(np.argmax(obs[:3])) for agent, obs in observations.items()}


def test_an_iteration_clones_the_experts_labels_and_resumes_exactly():
    options = {"steps": 120, "timesteps_per_batch": 60, "g_iters": 20, "bc_iters": 2}
    options |= {"hidden": 16, "bc_batch": 100, "bc_stop": False, "symmetries": "none"}
    run = mairl.imitate(ORIGINAL_PICKLE, algo="dagger", expert=Stubborn(), out="run", **options)
    whole = outcome(run)
    arrays, (cloning, *iterations) = whole["arrays"][0], whole["metrics"]
    assert [row["steps"] for row in iterations] == [60, 120] and cloning["bc_iters"] == 2
    assert iterations[1]["bc_loss"][1] < iterations[0]["bc_loss"][1]
    for group in "01":
        obs, action = (arrays[f"labelled/{name}/{group}"][0] for name in ("obs", "action"))
        assert len(obs) == 120
        np.testing.assert_array_equal(action.argmax(axis=1), obs[:, :3].argmax(axis=1))

    for path in Path("run/evaluation.json"), Path(mairl.inspect(run)["checkpoint"]):
        path.unlink()
    assert mairl.inspect(run)["updates"] == 1
    np.testing.assert_equal(outcome(mairl.resume(run, expert=Stubborn())), whole)
