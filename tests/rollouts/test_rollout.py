import numpy as np
import pytest
import tensorflow as tf

from mairl.algorithms.learners import gae
from mairl.algorithms.reinforcement import Tally, count
from mairl.algorithms.transitions import rollout_transitions
from mairl.environments.base import Env
from mairl.environments.spec import plain_spec
from mairl.rollouts.rollout import Carry, playing_back, rollout
from mairl.utils import prng
from mairl.utils.groups import average_shared, others


class Counter(Env):
    """Observes and pays its count of steps. Copy 0 terminates at 2, copy 1 never does."""

    spec = plain_spec(("a",), (1,), (2,), horizon=3)

    def reset(self, seed, copies):
        return tf.zeros(copies)

    def observe(self, state):
        return (state[None, :, None],)

    def step(self, state, action, seed):
        return state + 1, state[None] + 1, state + 1 >= [2.0, 99.0]


def counted(length, ages=(0, 0)):
    carry = Carry(tf.zeros(2), tf.constant(ages))
    action = (tf.one_hot([[0, 0]], 2),)
    return rollout(Counter(), playing_back(action), carry, prng.root_seed(0, 0), length).steps


def by_copy(tensor):
    return np.squeeze(tensor).T.tolist()


def test_no_next_observation_comes_from_another_episode():
    steps = counted(5)
    assert by_copy(steps.obs[0]) == [[0, 1, 0, 1, 0], [0, 1, 2, 0, 1]]
    assert by_copy(steps.next_obs[0]) == [[1, 2, 1, 2, 1], [1, 2, 3, 1, 2]]
    assert by_copy(steps.terminated) == [[0, 1, 0, 1, 0], [0] * 5]
    assert by_copy(steps.truncated) == [[0] * 5, [0, 0, 1, 0, 0]]


def test_reaching_the_goal_on_the_last_step_is_a_termination():
    steps = counted(2, ages=(1, 0))
    assert (by_copy(steps.terminated)[0], by_copy(steps.truncated)[0]) == ([0, 1], [0, 0])


def test_returns_bootstrap_at_the_time_limit_but_not_at_a_termination():
    steps = counted(4)
    value, at_cut = tf.fill([4, 1, 2], 7.0), tf.fill([4, 1, 2], 100.0)
    found = gae.advantages(steps, value, at_cut, 0.5, 1.0) + value
    assert by_copy(found)[0] == [1 + 0.5 * 2, 2, 1 + 0.5 * 2, 2]
    assert by_copy(found)[1] == [1 + 0.5 * (2 + 0.5 * 53), 2 + 0.5 * 53, 3 + 50, 1 + 50]


def test_lambda_zero_gives_one_step_errors():
    steps = counted(2)
    value = tf.constant([[[1.0, 1.0]], [[4.0, 4.0]]])
    found = gae.advantages(steps, value, value * 10, 0.5, 0.0)
    assert by_copy(found) == [[1 + 2 - 1, 2 - 4], [1 + 2 - 1, 2 + 20 - 4]]


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 8])
@pytest.mark.parametrize("age", [0, 1, 2])
def test_every_cut_has_a_slot_of_its_own(length, age):
    steps = counted(length, ages=(age, age))
    slots = gae.bootstrap_slots(steps, horizon=3).numpy()
    cuts = steps.truncated.numpy() | (np.arange(length) == length - 1)[:, None]
    np.testing.assert_array_equal(slots.sum(axis=1), cuts)
    assert slots.sum(axis=0).max() == 1


def test_a_termination_is_followed_by_absorbing_steps_up_to_the_horizon():
    absorbed = rollout_transitions(counted(3), horizon=10).absorbed
    assert by_copy(tf.reshape(absorbed, [3, 2])) == [[0, 8, 0], [0, 0, 0]]


def test_the_tally_counts_whole_episodes_only():
    _, ended = count(Tally(tf.zeros([1, 2]), tf.zeros(2, tf.int32)), counted(5, ages=(0, 1)))
    # Copy 0 ends twice with 1 + 2. Copy 1 ends once cut short, then once with 1 + 2 + 3.
    assert by_copy(ended["lengths"]) == [[0, 2, 0, 2, 0], [0, 0, 0, 0, 3]]
    assert ended["returns"][:, 0][ended["lengths"] > 0].numpy().tolist() == [3, 3, 6]


def test_each_agent_gets_the_others_in_agent_order():
    trio, single = tf.constant([[[1.0, 2]], [[3, 4]], [[5, 6]]]), tf.constant([[[7.0]]])
    of_trio, of_single = others((trio, single))
    assert of_trio[:, 0].numpy().tolist() == [[3, 4, 5, 6, 7], [1, 2, 5, 6, 7], [1, 2, 3, 4, 7]]
    assert of_single[:, 0].numpy().tolist() == [[1, 2, 3, 4, 5, 6]]


def test_tied_agents_get_their_mean():
    assert average_shared(tf.constant([[1.0], [3.0], [8.0]]), (0, 0, 1)).numpy().tolist() == [
        [2],
        [2],
        [8],
    ]


def test_seeds_along_different_paths_differ_and_draw_independently():
    roots = [prng.root_seed(seed, purpose) for seed in range(3) for purpose in range(4)]
    seeds = [s for root in roots for child in prng.split(root, 12) for s in prng.split(child, 4)]
    draws = np.array([prng.uniform(seed, [2000]) for seed in seeds])
    assert np.abs(np.corrcoef(draws) - np.eye(len(seeds))).max() < 0.13
