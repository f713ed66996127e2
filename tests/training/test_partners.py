"""Frozen partners, cross-play, and predicting a file's actions."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from conftest import FIXTURES
from gymnasium import spaces
from tiny import plan_expert

import mairl
from mairl import MairlError, cli
from mairl.evaluation.comparison.entries import Entry, label_methods
from mairl.policies.stored import read_policy
from mairl.storage.archives import write_archive

STEPS = 4
QUICK = {"steps": 4000, "timesteps_per_batch": 100, "hidden": 8, "critic_hidden": 8, "warmup": 0}
QUICK |= {"eval_episodes": 100, "learner": "ppo", "lr": 0.03}


class Match(mairl.Env):
    """Each sees the other's last action. Both get 1 for equal actions."""

    spec = mairl.env_spec(["a", "b"], observations=3, actions=3, horizon=STEPS)

    def reset(self, seed, copies):
        return tf.zeros([copies, 2, 3])

    def observe(self, state):
        return tf.transpose(state, [1, 0, 2])[::-1]

    def step(self, state, action, seed):
        paid = tf.reduce_sum(action[0][0] * action[0][1], -1)
        return tf.transpose(action[0], [1, 0, 2]), tf.stack([paid, paid]), False


class Always:
    def __init__(self, action=2):
        self.action = action

    def act(self, obs):
        return dict.fromkeys(obs, self.action)


class Counts:
    """It keeps state: 0, 1, 2, 2 in every episode."""

    def reset(self):
        self.step = -1

    def act(self, obs):
        self.step += 1
        return dict.fromkeys(obs, min(self.step, 2))


@pytest.fixture(scope="module")
def always(tmp_path_factory):
    """A file and a clone of a team that always takes each action."""
    folder, found = tmp_path_factory.mktemp("always"), []
    for action in range(3):
        demos = mairl.record(Always(action), env=Match, episodes=5, out=folder / f"{action}.npz")
        options = {"hidden": 8, "bc_iters": 100, "bc_batch": 20, "bc_stop": False}
        options |= {"symmetries": "none", "distances": False, "out": folder / f"always{action}"}
        found.append(
            (demos, mairl.imitate(demos, env=Match, algo="bc", eval_episodes=9, **options))
        )
    return found


@pytest.fixture(scope="module")
def teammate(always, tmp_path_factory):
    out = tmp_path_factory.mktemp("teammate") / "teammate"
    partners = [f"b={always[k][1].path}" for k in (0, 2)]
    return mairl.expert(Match, agent=partners, out=out, **QUICK)


def actions_of(policy, **options):
    with np.load(mairl.record(policy, env=Match, episodes=200, **options)) as played:
        return played["actions"].reshape(200, STEPS, 2)


def test_each_episode_draws_a_frozen_partner_and_the_learner_adapts_to_it(teammate):
    actions = actions_of(teammate)
    drawn = np.median(actions[..., 1], axis=1)
    assert (actions[..., 1] == drawn[:, None]).mean() > 0.98
    assert set(drawn) == {0, 2} and 0.35 < (drawn == 0).mean() < 0.65
    assert (actions[:, 1:, 0] == drawn[:, None]).mean() > 0.9
    assert teammate.evaluations["random"].returns[0] == pytest.approx(STEPS / 3, abs=0.3)
    [seat] = mairl.inspect(teammate)["partners"]
    assert (seat["agents"], seat["names"]) == (["b"], ["always0", "always2"])


def test_what_one_agent_has_learned_can_take_a_like_agents_seat(teammate, always):
    actions = actions_of(always[2][1], agent={"b": teammate})
    assert (actions[:, 1:, 1] == 2).mean() > 0.9


def test_a_run_goes_on_beside_partners_whose_folders_are_gone(always):
    shutil.copytree(always[1][1], "partner")
    run = mairl.expert(Match, agent={"b": "partner"}, init=always[0][1], **QUICK | {"steps": 200})
    with pytest.raises(MairlError, match="would destroy --agent partner"):
        mairl.expert(Match, agent={"b": "partner"}, out="partner", force=True)
    shutil.rmtree("partner")
    longer = mairl.resume(run, env=Match, steps=400)
    [(_, stored)], given = read_policy(longer).weights.substitutes, read_policy(always[1][1])
    np.testing.assert_equal(stored.actors[0].layers, given.weights.actors[0].layers)


def test_the_users_own_code_is_a_partner_with_a_state_in_each_copy(always):
    run = mairl.expert(Match, agent={"b": Counts}, **QUICK | {"steps": 3000})
    assert run.evaluations["policy"].returns[0] > 2.5
    with pytest.raises(MairlError, match="Add --agent b=POLICY"):
        mairl.evaluate(run, env=Match)
    with pytest.raises(MairlError, match="If you trust it, add --agent b="):
        mairl.resume(run, env=Match, steps=3100)
    assert mairl.resume(run, env=Match, steps=3100, agent={"b": Counts}).steps == 3100


def test_a_partners_error_is_reported_as_its_own():
    with pytest.raises(MairlError, match="action for b"):
        mairl.expert(Match, agent={"b": Always(7)}, **QUICK)


def test_an_imitator_trains_beside_a_partner(always):
    small = {"steps": 200, "bc_iters": 20, "bc_batch": 20, "bc_stop": False, "symmetries": "none"}
    given = QUICK | small | {"algo": "codail", "keep": "last", "random_play": 0}
    run = mairl.imitate(always[0][0], env=Match, agent={"a": always[2][1]}, **given)
    assert (actions_of(run)[..., 0] == 2).mean() > 0.95


class Follow(mairl.Env):
    """a gets more the nearer its number is to b's."""

    spec = mairl.env_spec(
        ["a", "b"], observations=1, actions=spaces.Box(-1, 1, (1,)), horizon=STEPS
    )

    def reset(self, seed, copies):
        return tf.ones([copies])

    def observe(self, state):
        return tf.stack([state, state])[..., None]

    def step(self, state, action, seed):
        gap = tf.abs(action[0][0, :, 0] - action[0][1, :, 0])
        return state, -tf.stack([gap, gap]), False


def test_td3_learns_beside_a_jax_function():
    def half(key, obs):
        return {"b": 0 * obs["b"] + 0.5}

    options = QUICK | {"learner": "td3", "lr": 0.003, "gamma": 0.5, "replay_size": 1000}
    run = mairl.expert(Follow, agent={"b": half}, **options)
    assert run.evaluations["policy"].returns[0] > -0.15 * STEPS


def test_a_jax_partners_invalid_action_is_not_blamed_on_the_rates():
    with pytest.raises(MairlError, match="chose an action for b that is not in its space"):
        mairl.expert(Match, agent={"b": lambda key, obs: {"b": 9}}, **QUICK)


def test_an_agent_that_learned_nothing_never_plays_its_untrained_weights():
    run = read_policy(FIXTURES / "v3/partners")  # whose speaker was frozen
    with pytest.raises(MairlError, match="has learned nothing for speaker_0"):
        mairl.expert(run.env.name, init=FIXTURES / "v3/partners")
    arrays = {k: v for k, v in run.archive.arrays.items() if "substitutes" not in k}
    write_archive(path := Path("beside-code.npz"), "policy", run.archive.header, arrays)
    agent, obs = mairl.load_policy(path), {"listener_0": np.zeros(11)}
    assert list(agent.act(obs)) == ["listener_0"]
    uses = mairl.export, mairl.render, lambda _: agent.act(obs | {"speaker_0": np.zeros(3)})
    for use in (*uses, lambda path: mairl.evolve(run.env.name, init=path)):
        with pytest.raises(MairlError, match="beside your own code as speaker_0"):
            use(path)


def test_runs_beside_other_partners_of_the_same_name_are_other_methods(always):
    def entry(seed, source):
        shutil.copytree(source, f"{seed}/partner")
        plan = plan_expert(Match, agent={"b": f"{seed}/partner"}, seed=seed)
        return Entry(str(seed), "mack", "mack", seed, None, header=plan.setup.to_json())

    labelled = label_methods([entry(seed, always[k][1]) for seed, k in enumerate([0, 0, 1])])
    assert labelled[0].method == labelled[1].method != labelled[2].method


@pytest.mark.parametrize(
    ("env", "agent", "cause"),
    [
        (Match, {"a": "random", "b": "random"}, "none would learn"),
        (Match, {"c": "random"}, "unknown agent"),
        (Match, {"b": []}, "an empty list"),
        (type("Other", (Match,), {"__module__": __name__}), {"b": 0}, "Give policies of one env"),
    ],
)
def test_bad_partners_are_refused(always, env, agent, cause):
    with pytest.raises(MairlError, match=cause):
        mairl.expert(env, agent={k: always[0][1] if v == 0 else v for k, v in agent.items()})
    assert not Path("runs").exists()


def test_cloning_refuses_partners(always):
    with pytest.raises(MairlError, match="--agent cannot affect bc"):
        mairl.imitate(always[0][0], env=Match, algo="bc", agent={"b": "random"})


def test_cross_play_has_every_pair_in_each_seat(always, teammate, without_pictures):
    policies = always[0][1], always[2][1], teammate, "random"
    found = mairl.compare(policies, demos=always[0][0], env=Match, cross_play=True, episodes=100)
    cells = {(x["seat"], x["policy"], x["partner"]): x["return"] for x in found.cross_play}
    assert len(cells) == 2 * 4 * 4
    for seat in "ab":
        assert cells[seat, "always0", "always0"] > 3.8 and cells[seat, "always0", "always2"] < 0.2
        assert min(cells[seat, "teammate", f"always{k}"] for k in (0, 2)) > 2.7
    assert cells["a", "teammate", "random"] == cells["b", "random", "teammate"]
    [file] = found.path.glob("cross_play_*.csv")
    assert len(list(csv.DictReader(file.read_text().splitlines()))) == len(cells)
    assert file.with_suffix(".pdf").stat().st_size and "Cross-play: the return of b" in str(found)


def test_between_opponents_cross_play_is_side_against_side(without_pictures):
    found = mairl.compare("expert", "random", demos="simple_tag", cross_play=True, episodes=20)
    [cell] = (
        x for x in found.cross_play if list(x.values())[1:4] == ["predator", "expert", "random"]
    )
    alone = mairl.evaluate("expert", env="simple_tag", agent={3: "random"}, episodes=20)
    assert (cell["return"], cell["stderr"]) == pytest.approx((alone.returns[0], alone.stderr[0]))
    assert {each["seat"] for each in found.cross_play} == {"predator", "prey"}


def test_a_file_is_predicted_as_by_the_policys_own_distribution(capsys):
    path = mairl.record("expert", env="simple_speaker_listener", episodes=5)
    assert cli.main(["evaluate", "expert", "--demos", str(path), "--json"]) == 0
    found, played = json.loads(capsys.readouterr().out), np.load(path)
    agent = mairl.load_policy("expert", env="simple_speaker_listener")
    laws = agent.distribution({name: played[f"obs{k}"] for k, name in enumerate(agent.agents)})
    for k, (law, taken) in enumerate(zip(laws.values(), played["actions"].T, strict=True)):
        shares = np.bincount(taken) / len(taken)
        assert found["log_likelihood"][k] == pytest.approx(np.mean(law.log_prob(taken)), abs=1e-5)
        assert found["accuracy"][k] == pytest.approx(np.mean(law.mode() == taken))
        baseline = {name: each[k] for name, each in found["frequencies"].items()}
        expected = {"log_likelihood": np.log(shares[taken]).mean(), "accuracy": shares.max()}
        assert baseline == pytest.approx(expected, abs=1e-5)


def test_a_recurrent_policy_with_no_env_predicts_numbers_in_their_own_units():
    rng, lengths = np.random.default_rng(0), [7, 3, 5, 9, 6]
    obs, actions = rng.normal(size=[30, 2]), rng.normal(100, 20, [30, 1])
    path = mairl.make_demos(obs, actions, lengths=lengths)
    options = {"hidden": 4, "bc_iters": 2, "bc_batch": 9, "bc_stop": False, "symmetries": "none"}
    run = mairl.imitate(
        path, algo="bc", recurrent=True, mixture=False, match_noise=False, **options
    )
    actions = actions.clip(80, 120)  # so that none is at a bound, where the tail counts
    path = mairl.make_demos(obs, actions, lengths=lengths)
    agent, expected = mairl.load_policy(run), []
    for row in range(30):
        agent.reset([row in np.cumsum(lengths)])
        expected += [law.log_prob(actions[row]) for law in agent.distribution(obs[row]).values()]
        agent.act(obs[row])
    found = mairl.evaluate(run, demos=path)
    assert found.log_likelihood == pytest.approx([np.mean(expected)], abs=1e-3)
    normal = -np.log(2 * np.pi * np.e * actions.var()) / 2
    assert found.frequencies["log_likelihood"] == pytest.approx([normal], abs=1e-3)
    with pytest.raises(MairlError, match="--episodes cannot affect a prediction"):
        mairl.evaluate(run, demos=path, episodes=3)


def test_the_closing_table_shows_doing_nothing_only_where_that_scores_well(always):
    run = always[1][1]  # whose env pays for any equal actions
    assert run.evaluations["policy"].episodes == 9
    assert run.scores["still"] == 1 and "doing nothing scores 1.00" in str(run)
