"""Teams that act in turn, as CoDAIL's do."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from conftest import FIXTURES
from tiny import same, setup, trained

import mairl
from mairl.environments.spec import plain_spec
from mairl.networks.network import mlp_of
from mairl.policies.policy import Policy, act, in_turn, log_probs, sample_actions
from mairl.policies.stored import read_policy
from mairl.utils import prng

SPEC = plain_spec("abc", [1] * 3, [3] * 3, 1)
OBS, SEED = (tf.zeros([3, 3000, 1]),), prng.root_seed(0, 0)
UNIFORM = Policy((mlp_of([tf.zeros([3, 2, 3])], "categorical"),), (tf.zeros(1),), (tf.ones(1),))


def avoiding(teams):
    """Each agent takes any door that no teammate before it has taken."""
    layer = np.zeros([3, 11, 3], np.float32)
    layer[:, 1:10] = -50 * np.tile(np.eye(3), [3, 1])
    return in_turn(SPEC, teams, UNIFORM)._replace(
        actors=(mlp_of([tf.constant(layer)], "categorical"),)
    )


def doors(action):
    return np.argmax(action[0], axis=-1)


def test_a_team_draws_every_permutation_alike():
    policy = avoiding([(0, 1, 2)])
    action = sample_actions(SPEC, policy, OBS, SEED)
    drawn, counts = np.unique(doors(action), axis=1, return_counts=True)
    assert (np.sort(drawn, axis=0).T == [0, 1, 2]).all()
    np.testing.assert_allclose(counts / 3000, [1 / 6] * 6, atol=0.025)
    joint = np.sum(log_probs(SPEC, policy, OBS, action), axis=0)
    np.testing.assert_allclose(joint, -np.log(6), atol=1e-5)


def test_no_agent_reads_an_opponents_action():
    first, second, third = doors(sample_actions(SPEC, avoiding([(0, 1), (2,)]), OBS, SEED))
    assert (first != second).all()
    assert np.mean(third == first) == pytest.approx(1 / 3, abs=0.03)


def test_agents_read_what_a_substitute_really_does():
    last_door = UNIFORM._replace(
        actors=(mlp_of([tf.tile([[[0.0, 0, 0], [0, 0, 50]]], [3, 1, 1])], "categorical"),)
    )
    team = avoiding([(0, 1, 2)])
    for mixed in (
        team._replace(substitutes=((tf.constant([1.0, 0, 0]), last_door),)),
        last_door._replace(substitutes=((tf.constant([0.0, 1, 1]), team),)),
    ):
        first, second, third = doors(sample_actions(SPEC, mixed, OBS, SEED))
        assert (first == 2).all() and (second + third == 1).all()


def test_an_absent_agent_takes_no_door():
    alive = tf.constant([[[0.0]], [[1.0]], [[1.0]]])
    first, second, third = doors(act(SPEC, avoiding([(0, 1, 2)]), OBS, (), SEED, alive)[0])
    assert (second != third).all() and (first == second).any()


def test_taking_turns_changes_no_action_until_it_is_trained():
    algorithm, state, data = setup("ncdail", init_gain=3)
    spec, policy = algorithm.spec, state["policy"]
    turning = in_turn(spec, [(0, 1, 2)], policy)
    assert same(*(sample_actions(spec, each, data.demos.obs, SEED) for each in (policy, turning)))


@pytest.mark.parametrize(
    ("algo", "options", "turns"),
    [
        ("codail", {}, True),
        ("codail", {"in_turn": False}, False),
        ("codail", {"preset": "paper"}, False),
        ("ncdail", {}, False),
    ],
)
def test_only_codail_takes_turns(algo, options, turns):
    assert bool(setup(algo, **options)[1]["policy"].predecessors) == turns


@pytest.mark.parametrize("options", [{"algo": "ncdail"}, {"algo": "codail", "in_turn": False}])
def test_a_team_that_takes_turns_starts_no_independent_one(options):
    with pytest.raises(mairl.MairlError, match="act in turn"):
        mairl.imitate("simple_speaker_listener", init=FIXTURES / "v2/codail", **options)


@pytest.mark.slow
def test_codail_learns_the_doors_and_records_them():
    def team(rows):
        return list(np.transpose(rows))

    moves = np.random.default_rng(0).permuted(np.tile([0, 1, 2], [1000, 1]), axis=1)
    demos = mairl.make_demos(
        [np.zeros([1000, 1])] * 3, team(moves), lengths=[5] * 200, env="envs:Doors", out="d.npz"
    )
    run = mairl.imitate(
        demos, env="envs:Doors", algo="codail", steps=10_000, bc_iters=300, hidden=16
    )
    taken = mairl.load_policy(run).act(np.zeros([2000, 3]))
    recorded = np.load(mairl.record(run, env="envs:Doors", out="played.npz"))["actions"]
    for each in (taken, recorded):
        assert (np.sort(each) == [0, 1, 2]).all(axis=1).mean() > 0.9
        assert np.abs(np.eye(3)[each].mean(axis=0) - 1 / 3).max() < 0.08


@pytest.mark.parametrize("name", ["recurrent", "codail"])
def test_a_team_that_is_asked_agent_by_agent_plays_as_one_that_is_asked_at_once(name):
    together, apart = (mairl.load_policy(FIXTURES / "v2" / name, seed=3) for _ in range(2))
    rng = np.random.default_rng(0)
    for step in range(6):
        obs = {"speaker_0": rng.normal(size=(40, 3)), "listener_0": 3 * rng.normal(size=(40, 11))}
        expected = together.distribution(obs)["speaker_0"].logits
        found = apart.distribution({"speaker_0": obs["speaker_0"]})["speaker_0"].logits
        np.testing.assert_allclose(found, expected, atol=1e-6)
        each = {agent: apart.act({agent: seen})[agent] for agent, seen in obs.items()}
        np.testing.assert_equal(each, together.act(obs))
        for agent in (together, apart) if step == 2 else ():
            agent.reset(np.arange(40) < 20)


def test_an_agent_is_not_asked_before_the_teammate_that_it_reads():
    with pytest.raises(mairl.MairlError, match="listener_0 reads the action of speaker_0"):
        mairl.load_policy(FIXTURES / "v2/codail").act({"listener_0": np.zeros(11)})


def test_the_papers_codail_is_cloned_as_if_it_had_no_opponent_models():
    plain, modelling = (
        trained(*setup(algo, preset="paper"), updates=0)["policy"] for algo in ("ncdail", "codail")
    )
    first, rows = modelling.actors[0].layers[0].numpy(), slice(16, -1)
    assert not first[:, rows].any() and first[:, rows].size
    np.testing.assert_allclose(np.delete(first, rows, 1), plain.actors[0].layers[0], atol=1e-5)


def test_an_agent_that_joins_late_begins_a_step():
    stored = read_policy(FIXTURES / "v2/recurrent")
    stored = stored._replace(env=replace(stored.env, simulator="hosted"))
    together, apart = (mairl.Agent(stored, 3, None) for _ in range(2))
    rng = np.random.default_rng(0)
    for step in range(5):
        obs = {"speaker_0": rng.normal(size=(40, 3))} if step > 1 else {}
        obs["listener_0"] = 3 * rng.normal(size=(40, 11))
        each = {agent: apart.act({agent: seen})[agent] for agent, seen in obs.items()}
        np.testing.assert_equal(each, together.act(obs))
