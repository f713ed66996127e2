import numpy as np
import pytest

import mairl
from mairl.data.demo_files import read_demos
from mairl.environments.registry import FOLDER, PAPER_ENVS

# Mean return per agent of uniformly random play in the original simulator.
RANDOM = {
    "simple_spread": [-383.0] * 3,
    "simple_speaker_listener": [-126.7] * 2,
    "simple_push": [11.9, -60.2],
    "simple_tag": [5.4, 5.4, 5.4, -47.6],
}


@pytest.mark.parametrize("world", PAPER_ENVS)
def test_random_play_earns_what_it_does_in_the_original(world):
    found = mairl.evaluate("random", env=world, episodes=2000)
    assert (np.abs(np.subtract(found.returns, RANDOM[world])) < 4 * np.array(found.stderr)).all()


@pytest.mark.parametrize(
    ("world", "least"), [("simple_spread", -45), ("simple_speaker_listener", -13)]
)
def test_the_cooperative_experts_are_good(world, least):
    assert mairl.evaluate("expert", env=world, episodes=2000).returns[0] >= least


@pytest.mark.parametrize(
    ("world", "side"),
    [("simple_push", [0]), ("simple_push", [1]), ("simple_tag", [0, 1, 2]), ("simple_tag", [3])],
)
def test_each_side_of_an_expert_beats_random_play_against_a_random_opponent(world, side):
    found = mairl.evaluate("random", env=world, agent=dict.fromkeys(side, "expert"))
    assert found.returns[side[0]] > RANDOM[world][side[0]] + 5 * found.stderr[side[0]]


@pytest.mark.parametrize("world", PAPER_ENVS)
def test_the_shipped_demonstrations_are_the_shipped_experts(world):
    demos, fresh = mairl.inspect(world), mairl.evaluate("expert", env=world)
    assert (demos["env"], demos["episodes"]) == (world, 200)
    gap = np.abs(np.subtract(demos["returns"], fresh.returns))
    assert (gap < 4 * np.sqrt(6) * np.array(fresh.stderr)).all()


def test_what_ships_is_small():
    assert 0 < sum(path.stat().st_size for path in FOLDER.glob("*.npz")) < 10e6


def test_a_recording_holds_whole_episodes_and_their_scene():
    demos = read_demos(mairl.record("expert", env="simple_speaker_listener", episodes=260))
    assert demos.episodes == len(np.unique(demos.scene["landmarks"], axis=0)) == 260
    assert (demos.terminated | (demos.lengths == 50)).all()

    episode = np.repeat(np.arange(260), demos.lengths)
    before = np.arange(demos.steps) + episode
    listener = demos.scene["positions"][:, 1]
    goal = demos.scene["landmarks"][episode, demos.scene["goal"][episode]]
    distance = np.linalg.norm(goal - listener[before + 1], axis=1)
    np.testing.assert_allclose(demos.rewards[:, 1], -2 * distance, atol=1e-5)
    to_first = demos.scene["landmarks"][episode, 0] - listener[before]
    np.testing.assert_allclose(demos.obs[1][:, 2:4], to_first, atol=1e-5)
    last_word = demos.final_obs[1][:, 8:].argmax(axis=1)
    np.testing.assert_array_equal(last_word, demos.actions[demos.last_rows, 0])


def test_evaluation_never_replays_recorded_episodes():
    recorded = mairl.inspect(mairl.record("expert", env="simple_push", episodes=20, out="a.pkl"))
    evaluated = mairl.evaluate("expert", env="simple_push", episodes=20)
    assert recorded["returns"] != pytest.approx(evaluated.returns, rel=1e-3)
    assert mairl.evaluate("expert", env="simple_push", num_trajs=20) == evaluated
    assert mairl.evaluate("expert", env="simple_push", episodes=20, seed=1) != evaluated


@pytest.mark.slow
def test_an_expert_learns_to_communicate():
    run = mairl.expert("simple_speaker_listener", steps=1_500_000)
    assert run.evaluations["policy"].returns[0] > -20


@pytest.mark.slow
def test_a_discriminator_alone_teaches_keep_away():
    rows = mairl.imitate("simple_push", algo="gail", bc_iters=0, steps=1_000_000).evaluations
    assert rows["policy"].returns[1] > -25 > -55 > rows["random"].returns[1]
