import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mairl.evaluation.report.kl import BANDWIDTH, divergence, mass_of


def gaussian(seed, count, centre=(0, 0), deviation=0.3):
    return np.random.default_rng(seed).normal(centre, deviation, (count, 2))


@pytest.mark.parametrize(
    ("shift", "own", "other"), [(0.2, 0.3, 0.3), (0, 0.2, 0.4), (0.3, 0.2, 0.35)]
)
def test_two_gaussians_give_the_closed_form(shift, own, other):
    p, q = own**2 + BANDWIDTH**2, other**2 + BANDWIDTH**2  # a KDE adds its kernel's variance
    exact = np.log(q / p) + p / q - 1 + shift**2 / (2 * q)
    found = divergence(
        mass_of(gaussian(1, 10**6, (shift, 0), own)), mass_of(gaussian(2, 10**6, 0, other))
    )
    assert found == pytest.approx(exact, rel=0.02)


def test_the_histogram_gives_what_a_sum_of_kernels_does():
    axis = np.arange(-200, 200) / 100

    def density(points):
        x, y = np.exp(-((axis - points.T[..., None]) ** 2) / (2 * BANDWIDTH**2))
        return x.T @ y / (2 * np.pi * BANDWIDTH**2 * len(points)) + 1e-4

    learner, expert = gaussian(1, 3000, (1.5, 0), 0.4), gaussian(2, 3000, (1.2, 0), 0.4)
    p, q = density(learner), density(expert)
    found = divergence(mass_of(learner), mass_of(expert), "original")
    assert found == pytest.approx(0.01**2 * np.sum(p * np.log(p / q)), rel=0.02)


def test_fleeing_the_grid_scores_badly_and_fools_the_original_formula():
    expert, peer = mass_of(gaussian(1, 5000)), gaussian(2, 5000)
    fled = mass_of(np.concatenate([peer[:2000], peer[2000:] + 5]))
    floor = divergence(mass_of(peer), expert)
    assert floor == pytest.approx(0.04, abs=0.015)
    assert fled.outside == pytest.approx(0.6)
    assert divergence(fled, expert, "original") < 0 < 100 * floor < divergence(fled, expert)
    anywhere_inside = divergence(mass_of(np.full((9, 2), 1.8)), expert)
    assert divergence(mass_of(peer + 5), expert) > anywhere_inside


points = st.lists(st.tuples(*[st.floats(-3, 3) | st.floats()] * 2), min_size=1, max_size=5)


@settings(max_examples=25)
@given(points, points)
def test_any_points_give_a_finite_kl_of_at_least_zero(first, second):
    p, q = mass_of(np.array(first)), mass_of(np.array(second))
    assert p.cells.sum() + p.outside == pytest.approx(1)
    assert -1e-12 <= divergence(p, q) < 20 and divergence(p, p) == 0
