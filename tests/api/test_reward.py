"""The learned reward as users get it: from a saved run, in Python and in evaluate."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import ADVERSARIAL, choose_episodes, save, setup

import mairl
from mairl import MairlError
from mairl.algorithms.discriminator import outputs
from mairl.algorithms.transitions import demo_transitions
from mairl.data.demo_files import read_demos
from mairl.data.demos import concatenate
from mairl.data.formats import write_demos
from mairl.environments.registry import shipped_demos
from mairl.evaluation.report.returns import discount_rewards, reward_correlation
from mairl.networks.network import Architecture
from mairl.policies.stored import read_policy
from mairl.rollouts import runner
from mairl.utils import prng
from mairl.utils.files import slug
from mairl.utils.groups import side_by_side

ENV = "simple_speaker_listener"
DEMOS = choose_episodes(read_demos(shipped_demos(ENV)), 2, None, 0)


def checkpoint(algo, disc_type=None, **options):
    algorithm, state, _ = setup(algo, disc_type, ENV, **options)
    state["updates"] += 1
    return save(Path(slug(algorithm.name)), algorithm, state, snapshot=True), algorithm, state


@pytest.mark.parametrize(
    ("algo", "disc_type", "options"),
    [
        *((*row, {}) for row in ADVERSARIAL),
        ("airl", "decentralized-all", {"state_only": False, "reward_from": "logit", "gamma": 0.5}),
    ],
)
def test_a_loaded_reward_is_the_one_that_trained(algo, disc_type, options):
    path, algorithm, state = checkpoint(algo, disc_type, **options)
    rows = demo_transitions(DEMOS, algorithm.spec)
    expected = algorithm.learned_rewards(state["adversary"].weights, state["policy"], rows)
    terminated = np.ravel(rows.terminated)
    found = mairl.load_reward(path)(DEMOS.obs, DEMOS.actions.T, DEMOS.next_obs, terminated)
    np.testing.assert_allclose(found, expected.numpy().T, atol=1e-5)


def test_a_pickled_episode_and_a_single_step_are_scored_as_they_are(gail_run):
    reward = mairl.load_reward(gail_run)
    expected = reward(DEMOS.obs, DEMOS.actions.T)
    write_demos(Path("demos.pkl"), DEMOS)
    episode = pickle.loads(Path("demos.pkl").read_bytes())[0]
    np.testing.assert_allclose(
        reward(episode["ob"], episode["ac"]), expected[: DEMOS.lengths[0]], atol=1e-5
    )
    first_obs = [each[0] for each in episode["ob"]]
    for actions in (DEMOS.actions[0], [each[0] for each in episode["ac"]]):
        np.testing.assert_allclose(reward(first_obs, actions), expected[:1], atol=1e-5)
    assert (reward.env, reward.agents) == (ENV, ["speaker_0", "listener_0"])


def test_a_reward_asks_only_for_what_it_reads():
    assert mairl.load_reward(checkpoint("airl")[0])(DEMOS.obs).shape == (DEMOS.steps, 2)
    logit = mairl.load_reward(checkpoint("airl", reward_from="logit")[0])
    for next_obs in (None, DEMOS.next_obs):
        with pytest.raises(MairlError, match="reads next_obs and terminated"):
            logit(DEMOS.obs, DEMOS.actions.T, next_obs)


OBS, ACTIONS = [np.zeros([2, 3]), np.zeros([2, 11])], [[0, 2], [4, 1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((OBS,), "reads actions"),
        (("demos.pkl", ACTIONS), "one entry per agent"),
        ((OBS[:1], ACTIONS), "each of the 2 agents, not 1"),
        ((OBS[::-1], ACTIONS), r"agent 0 has shape \[2, 11\], not \[3\] or \[num, 3\]"),
        (([OBS[0], OBS[1] + np.nan], ACTIONS), "agent 1 holds NaN"),
        ((OBS, [[0, 3], [0, 0]]), "agent 0, step 1 must be a whole number from 0 to 2"),
        ((OBS, [[0, 0], [0.5, 0]]), "agent 1, step 0 must be a whole number"),
        ((OBS, [[0], [0]]), "each of the 2 steps"),
        ((OBS, [np.full([2, 3], 1 / 3), [0, 0]]), "one-hot"),
        ((OBS, ACTIONS, [each[:1] for each in OBS]), "next_obs, agent 0 has 1 steps, not 2"),
        ((OBS, ACTIONS, OBS, [True]), "terminated must"),
        ((OBS, ACTIONS, OBS, ["no", "yes"]), "terminated must"),
        ((OBS, ACTIONS, OBS, OBS), "terminated must"),
    ],
)
def test_bad_transitions_are_named(arguments, message, gail_run):
    with pytest.raises(MairlError, match=message):
        mairl.load_reward(gail_run)(*arguments)


def test_a_source_without_a_reward_is_refused_with_the_reason(gail_run):
    snapshot = min((gail_run.path / "snapshots").iterdir())
    algorithm, state, _ = setup(world=ENV)
    untrained = save(Path("untrained"), algorithm, state, snapshot=False)
    for source, message in (
        ("nowhere", "does not exist. Give a run of mairl imitate"),
        (untrained, "before the first update"),
        ("expert", "no learned reward"),
        (checkpoint("constant")[0], "constant, which learns no reward"),
        (snapshot, "checkpoints folder"),
    ):
        with pytest.raises(MairlError, match=message):
            mairl.load_reward(source)
    for source in (snapshot, untrained):
        assert mairl.evaluate(source, episodes=1).reward_correlation is None


class OnStatePairs(mairl.Gail):
    """A method whose networks read (o, o'), which no discriminator type does."""

    def logit(self, weights, policy, batch):
        return outputs(weights.mlps, side_by_side(batch.obs, batch.next_obs))

    def init_discriminator(self, rng):
        mlps = tuple(Architecture(2 * size, (4,), 1).init(rng, [0]) for size in self.spec.obs_sizes)
        return super().init_discriminator(rng)._replace(mlps=mlps)


def test_a_method_with_inputs_of_its_own_loads_and_asks_for_them():
    path, algorithm, state = checkpoint(OnStatePairs, state_only=True)
    batch, reward = demo_transitions(DEMOS, algorithm.spec), mairl.load_reward(path)
    expected = algorithm.learned_rewards(state["adversary"].weights, state["policy"], batch)
    np.testing.assert_allclose(reward(DEMOS.obs, None, DEMOS.next_obs).T, expected, atol=1e-5)
    with pytest.raises(MairlError, match="reads next_obs"):
        reward(DEMOS.obs)


def test_a_damaged_reward_is_reported(gail_run):
    shutil.copy(mairl.inspect(gail_run)["checkpoint"], "copy.npz")
    np.savez("copy.npz", **dict(np.load("copy.npz")) | {"adversary/average/end": np.zeros(3)})
    with pytest.raises(MairlError, match="damaged"):
        mairl.load_reward("copy.npz")


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.floats(0, 1))
def test_returns_stop_at_each_episodes_end(lengths, gamma):
    reward = np.sin(np.arange(sum(lengths)))
    expected = [
        sum(gamma**k * r for k, r in enumerate(episode[t:]))
        for episode in np.split(reward, np.cumsum(lengths)[:-1])
        for t in range(len(episode))
    ]
    np.testing.assert_allclose(
        discount_rewards(reward, np.array(lengths), gamma), expected, atol=1e-9
    )


def test_correlations_by_hand():
    true = np.array([[1.0, 1], [2, 2], [4, 4]])
    learned = np.array([[3.0, 0], [2, 0], [1, 0]])
    found = reward_correlation([(learned, true, np.array([2, 1]))], 0.5)
    # The returns are 4, 2, 1 against a true 2, 2, 4, and a constant's are -1.5, -1, -1.
    for key, pearson, spearman in (
        ("per_step", -np.sqrt(27 / 28), -1),
        ("returns", -np.sqrt(4 / 7), -np.sqrt(3 / 4)),
        ("constant_returns", 0.5, 0.5),
    ):
        assert (found[key]["pearson"][0], found[key]["spearman"][0]) == pytest.approx(
            (pearson, spearman)
        )
    assert found["per_step"]["pearson"][1] is found["returns"]["spearman"][1] is None


def test_evaluate_correlates_the_loaded_reward_relative_to_an_end(gail_run):
    reward, policy = mairl.load_reward(gail_run), read_policy(gail_run)
    played = concatenate(list(runner.play(policy.env, [policy] * 2, 300, 0, prng.EVALUATION)))
    learned = reward(played.obs, played.actions.T) - reward.at_end
    returns = [discount_rewards(r[:, 1], played.lengths, 0.9) for r in (learned, played.rewards)]
    evaluation = mairl.evaluate(gail_run, episodes=300)
    found = evaluation.reward_correlation["returns"]["pearson"][1]
    assert found == pytest.approx(np.corrcoef(returns)[0, 1], abs=1e-5)
    assert f"{found:.2f} / " in str(evaluation) and reward.at_end[1] != 0
