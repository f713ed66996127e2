"""DAgger labels every part of an episode, however long that is."""

from types import SimpleNamespace

import numpy as np
import pytest

from mairl.training.dagger import kept_rows


@pytest.mark.parametrize("length", [1, 50])
def test_late_steps_are_labelled_as_often_as_early_ones(length):
    played = SimpleNamespace(steps=1200, first_rows=np.array([0]), lengths=np.array([1200]))
    drawn = np.array([kept_rows(played, 1000, length, seed) for seed in range(20)])
    assert (np.diff(drawn) > 0).all() and np.mean(drawn >= 1000) == pytest.approx(1 / 6, abs=0.02)
    sequences = drawn.reshape(-1, length)  # as a recurrent policy needs them
    assert (np.diff(sequences) == 1).all() and not (sequences[:, 0] % length).any()
