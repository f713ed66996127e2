"""Finding the vectors in observations."""

import numpy as np
import pytest
from tiny import plan_imitate

import mairl
from mairl.data.demo_files import read_demos
from mairl.data.vectors import MOST_VECTORS, find_vectors
from mairl.environments.registry import PAPER_ENVS, shipped_demos


@pytest.mark.parametrize("name", PAPER_ENVS)
def test_it_finds_the_vectors_that_the_papers_envs_declare(name):
    demos = read_demos(shipped_demos(name))
    found = tuple(map(find_vectors, demos.obs, demos.next_obs))
    assert found == demos.env.geometry.vectors


@pytest.mark.parametrize("unit", [1e-3, 1, 500])
def test_a_leading_scalar_and_the_unit_do_not_mislead_it(unit):
    demos = read_demos(shipped_demos("simple_spread"))
    fuel = np.random.default_rng(0).uniform(size=[demos.steps, 1])
    obs, following = (unit * np.hstack([fuel, each[0]]) for each in (demos.obs, demos.next_obs))
    assert find_vectors(obs, following) == (1, 3, 5, 7, 9, 11)


def test_their_number_is_limited():
    obs, following = np.random.default_rng(0).normal(size=[2, 500, 100])
    assert len(find_vectors(obs, following)) == MOST_VECTORS


def test_a_run_takes_those_that_it_finds_and_goes_without_if_there_are_none():
    obs = np.random.default_rng(0).normal(size=[200, 3]) * [100, 1, 1]
    for name, columns in {"some": obs, "none": obs[:, :2]}.items():
        mairl.make_demos(columns, np.arange(200) % 2, lengths=[20] * 10, out=f"{name}.npz")
    algorithm = plan_imitate(["some.npz"], algo="bc").root
    assert algorithm.task.geometry.vectors == ((1,),) and algorithm.networks.widths == [4]
    algorithm = plan_imitate(["none.npz"], algo="bc").root
    # A sweep plans a run before it has the demonstrations, so they must not change a setting.
    assert algorithm.networks.widths == [2] and algorithm.distances
    assert plan_imitate(["none.npz"], algo="bc", distances=True).root.settings == algorithm.settings
