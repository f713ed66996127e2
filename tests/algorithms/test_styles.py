"""Styles, and mixtures of normals: several ways to play."""

import json

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import mairl
from mairl import MairlError, cli
from mairl.algorithms.styles import find_styles
from mairl.algorithms.transitions import Transitions, sample_by_style
from mairl.environments.spaces import Action
from mairl.policies.heads import COMPONENTS, ClippedNormal, Mixture
from mairl.policies.likelihood import Predicted, from_the_past
from mairl.policies.policy import Policy
from mairl.policies.stored import read_policy

STEPS, SHARES = 6, (0.6, 0.3, 0.1)
SMALL = {"hidden": 16, "bc_iters": 200, "bc_batch": 100, "symmetries": "none", "distances": False}


class Signs(mairl.Env):
    """Two agents see a number each. A step pays the first agent's action."""

    spec = mairl.env_spec(["a", "b"], observations=1, actions=3, horizon=STEPS)

    def reset(self, seed, copies):
        return tf.random.stateless_uniform([copies, 2], seed, -1, 1)

    def observe(self, state):
        return tf.transpose(state)[..., None]

    def step(self, state, action, seed):
        paid = tf.linalg.matvec(action[0][0], [0.0, 1.0, 2.0])
        return self.reset(seed, state.shape[0]), tf.stack([paid, paid]), False

    def render(self, state):
        return np.zeros([8, 8, 3], np.uint8)


def demonstrations(path, styles):
    """Both agents always take the action whose number is the episode's style."""
    obs = list(np.random.default_rng(0).uniform(-1, 1, [2, len(styles) * STEPS, 1]))
    actions = [np.repeat(styles, STEPS)] * 2
    return mairl.make_demos(obs, actions, actions, lengths=[STEPS] * len(styles), out=path)


@pytest.fixture(scope="module")
def styled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("styles")
    styles = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [18, 9, 3]))
    demos = demonstrations(folder / "demos.npz", styles)
    options = {"steps": 2000, "timesteps_per_batch": 100, "eval_episodes": 500, "keep": "last"}
    run = mairl.imitate(demos, env=Signs, styles=3, out=folder / "run", **SMALL, **options)
    return run, demos, styles


def test_the_styles_are_found_with_no_labels_and_the_commonest_is_first(styled):
    run, demos, styles = styled
    found = mairl.inspect(run)["styles"]
    assert [each["episodes"] for each in found] == [
        np.flatnonzero(styles == k).tolist() for k in range(3)
    ]
    assert [each["share"] for each in found] == list(SHARES)
    assert mairl.evaluate(run, demos=demos).styles == styles.tolist()


def styles_of(obs, action, count, alive=1.0):
    """`obs` and `action` are one agent's, [episodes, steps, features]."""
    episodes, steps, _ = obs.shape
    obs, action = ((x.reshape(1, episodes * steps, -1),) for x in (obs, action))
    alive = tf.constant(np.broadcast_to(alive, [episodes, steps]).reshape(1, -1, 1))
    demos = Transitions(obs, action, (), 0, 0, 0, alive)
    return find_styles(demos, np.full(episodes, steps), count, 0).tolist()


def walks(marks, pauses, rng):
    """Return the gaps to three landmarks and the moves of walks to the one in `marks`."""
    gaps, obs, moves = rng.uniform(-1, 1, [len(marks), 3, 2]), [], []
    for _ in range(30):
        rests = rng.random(len(marks)) < pauses
        obs.append(gaps.reshape(-1, 6))
        moves.append(0.4 * gaps[range(len(marks)), marks] * ~rests[:, None])
        gaps = gaps - moves[-1][:, None]
    return np.stack(obs, 1), np.stack(moves, 1)


def test_styles_are_found_by_where_the_agents_go():
    rng = np.random.default_rng(0)
    marks = rng.permutation(np.repeat([0, 1, 2], [60, 30, 10]))
    assert styles_of(*walks(marks, 0, rng), 3) == marks.tolist()


def test_a_goal_that_is_observed_from_the_start_is_no_style():
    rng = np.random.default_rng(0)
    goals, lazy = rng.integers(2, size=200), rng.random(200) < 0.3
    obs, moves = walks(goals, 0.8 * lazy, rng)
    shown = np.dstack([obs, np.tile(goals[:, None, None], [1, 30, 1])])
    choices = np.eye(2)[(moves != 0).any(-1).astype(int)]
    assert styles_of(shown, np.dstack([moves, choices]), 2) == lazy.tolist()


@pytest.mark.parametrize("alive", [1.0, 0.0, np.eye(4, 5)], ids=["always", "never", "once"])
def test_every_style_gets_an_episode_though_all_are_alike(alive):
    assert sorted(styles_of(np.ones([4, 5, 40]), np.ones([4, 5, 2]), 4, alive)) == [0, 1, 2, 3]


def test_a_rare_style_is_drawn_as_often_as_its_weight_says():
    styles = tf.one_hot(np.repeat([0, 1], [900, 100]), 2)[None]
    demos = Transitions((), (), (), (), (), (), tf.ones([1, 1000, 1]), memory=(styles,))
    drawn = sample_by_style(demos, tf.constant([1, 2]), 4000, tf.constant([1.0, 3.0]))
    assert drawn.memory[0][0, :, 1].numpy().mean() == pytest.approx(0.25, abs=0.04)


def test_a_team_keeps_one_style_for_an_episode_as_often_as_the_data_has_it(styled):
    with np.load(mairl.record(styled[0], env=Signs, episodes=500)) as played:
        actions = played["actions"].reshape(500, -1)
    usual = np.median(actions, axis=1).astype(int)
    assert (actions == usual[:, None]).mean() > 0.97
    np.testing.assert_allclose(np.bincount(usual) / 500, SHARES, atol=0.06)


def test_one_style_is_played_by_its_number_and_all_are_shown(styled):
    run = styled[0]
    rows = [run.evaluations[f"style {k}"] for k in range(3)]
    np.testing.assert_allclose([each.returns[0] for each in rows], [0, 6, 12], atol=0.4)
    assert "still" not in run.evaluations  # the first action pays least
    assert mairl.evaluate(f"{run.path}@2", env=Signs, episodes=500).returns == rows[2].returns
    assert mairl.render(run, env=Signs, episodes=1, size=64).panels == ["run@0", "run@1", "run@2"]
    with pytest.raises(MairlError, match="has the styles @0 to @2"):
        mairl.load_policy(f"{run.path}@3")


def test_an_agent_keeps_its_style_until_it_is_reset(styled):
    agent, obs = mairl.load_policy(styled[0]), np.zeros([200, 2])
    first, second = agent.act(obs), agent.act(obs)
    agent.reset()
    assert (first == second).mean() > 0.95 and (agent.act(obs) == first).mean() < 0.7
    assert not tf.saved_model.load(mairl.export(styled[0])).act(obs.astype("f")).numpy().any()


def test_the_discriminator_judges_a_step_by_its_episodes_style(styled):
    reward, obs = mairl.load_reward(styled[0]), [np.zeros([STEPS, 1])] * 2
    episodes = [0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 2, 1], [1] * STEPS
    last = [reward(obs, [actions] * 2)[-1, 0] for actions in episodes]
    assert last[0] == last[1] != last[2]


def test_a_style_is_inferred_from_the_earlier_steps_of_its_own_episode_alone():
    chances = np.array([[[0.9, 0.9, 0.9]], [[0.1, 0.1, 0.1]]])  # [styles, agents, steps]
    policy = Policy((), (), (), styles=(np.array([0.25, 0.75]),))
    found = from_the_past(policy, Predicted(np.log(chances), chances), np.array([2, 1]))
    first, belief = 0.25 * 0.9 + 0.75 * 0.1, 0.25 * 0.9 / 0.3
    expected = [first, belief * 0.9 + (1 - belief) * 0.1, first]
    np.testing.assert_allclose(np.exp(found.log_likelihood), [expected])
    assert found.accuracy.tolist() == [[0.1, 0.9, 0.1]]


def test_a_styled_run_goes_on_with_its_labels_and_numbers_episodes_as_the_file_does(styled, capsys):
    _, demos, styles = styled
    run = mairl.imitate(demos, algo="bc", styles=2, traj_limitation=12, bc_stop=False, **SMALL)
    before = mairl.inspect(run)["styles"]
    assert not set(styles[before[0]["episodes"]]) & set(styles[before[1]["episodes"]])
    mairl.resume(run, bc_iters=220)
    assert cli.main(["inspect", str(run.path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["styles"] == before


def test_map_elites_starts_with_each_style_in_its_cell(styled):
    axis = mairl.Descriptor(lambda episode: np.mean(episode.actions[0]), 0, 2, 3)
    options = {"env": Signs, "init": styled[0], "max_iter": 1, "pop_size": 4, "num_tests": 2}
    run = mairl.evolve(algo="map-elites", descriptors=[axis], min_fitness=-1, **options)
    assert run.evolution["cells"] == 3
    with pytest.raises(MairlError, match="only map-elites starts from several"):
        mairl.evolve(**options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"styles": 31}, "episodes to train on, and there are 30"),
        ({"styles": 2, "recurrent": True}, "--styles cannot act with --recurrent"),
        ({"styles": 2, "algo": "dagger", "expert": "random"}, "--styles cannot affect dagger"),
        ({"mixture": True}, "--mixture cannot act unless continuous actions"),
    ],
)
def test_what_cannot_have_styles_or_a_mixture_is_refused(styled, options, cause):
    with pytest.raises(MairlError, match=cause):
        mairl.imitate(styled[1], env=Signs, **options)


def steering(way):
    rng, rows = np.random.default_rng(0), 400
    obs = rng.uniform(-1, 1, [rows, 2])
    return mairl.make_demos(obs, way(rng, obs)[:, None], lengths=[10] * 40)


def test_a_demonstrator_who_steers_left_or_right_is_not_averaged():
    demos = steering(
        lambda rng, obs: rng.choice([-0.6, 0.6], len(obs)) + rng.normal(0, 0.03, len(obs))
    )
    agent = mairl.load_policy(run := mairl.imitate(demos, algo="bc", **SMALL))
    taken = agent.act(np.zeros([1000, 2]))
    assert (abs(abs(taken) - 0.6) < 0.15).mean() > 0.9 and 0.3 < (taken > 0).mean() < 0.7
    [law] = agent.distribution(np.zeros(2)).values()
    assert law.log_prob([0.6]) > law.log_prob([0.0]) + 3
    assert mairl.resume(run, bc_iters=220).held_out["log_likelihood"][0] > 0.5


def test_a_noisy_demonstrator_with_one_way_to_act_keeps_a_normal():
    demos = steering(lambda rng, obs: 0.5 * obs[:, 0] + rng.normal(0, 0.2, len(obs)))
    run = mairl.imitate(demos, algo="bc", **SMALL)
    assert "a mixture of normals is not used" in (run.path / "log.txt").read_text()
    assert read_policy(run).weights.actors[0].architecture.head == "normal"


def test_a_mixtures_density_samples_and_score_agree_with_its_definition():
    action, seed = Action(low=(-np.inf,), high=(np.inf,), shape=(1,)), tf.constant([1, 2])
    means, logits = [-2.0, 0.0, 1.0, 3.0], [0.0, 1.0, -1.0, 0.5]
    output = tf.tile(tf.constant([[[*means, -0.5, *logits]]]), [1, 20_000, 1])
    with tf.GradientTape() as tape:
        tape.watch(output)
        pi = Mixture(action, output)
        log_prob = pi.log_prob(drawn := tf.stop_gradient(pi.sample(seed)))
    weights, std = np.exp(logits) / np.exp(logits).sum(), float(pi.parts.std[0, 0, 0, 0])
    density = stats.norm.pdf(drawn[0, :9], means, std) @ weights
    np.testing.assert_allclose(log_prob[0, :9], np.log(density), rtol=1e-4)
    assert (
        stats.kstest(drawn[0, :, 0], lambda x: stats.norm.cdf(x[:, None], means, std) @ weights)[1]
        > 0.01
    )
    # The score of the component and the action is, in the mean, that of the action alone.
    exact, score = tape.gradient(log_prob, output)[0].numpy(), pi.sampled_score(seed)[0].numpy()
    np.testing.assert_allclose((score * exact).mean(0), (exact**2).mean(0), rtol=0.15)
    assert len(weights) == COMPONENTS and float(pi.mode()[0, 0, 0]) == 0
    assert isinstance(pi.component(seed), ClippedNormal) and not pi.kl(pi).numpy().any()
