"""JaxMARL's and gymnax's envs in our rollout, against the libraries themselves; JAX policies."""

import importlib.util
import json
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from conftest import outcome
from tiny import TINY

import mairl
from mairl import MairlError
from mairl.algorithms.dagger import sampled_labels
from mairl.data.demo_files import read_demos
from mairl.environments.factory import make_env
from mairl.environments.registry import resolve_env
from mairl.policies.external import own_policy
from mairl.policies.policy import act
from mairl.policies.stored import on_device, random_policy
from mairl.rollouts.rollout import rollout, start
from mairl.training import loop
from mairl.utils import graph, prng
from mairl.utils.jax_bridge import import_library, keys_from

jaxmarl, gymnax = (import_library(name, "the tests") for name in ("jaxmarl", "gymnax"))

COPIES, CART, RIDDLE = 32, "gymnax/CartPole-v1", "jaxmarl/switch_riddle"
SHORT = {"max_episode_steps": 12}
SMAX = {"num_allies": 2, "num_enemies": 1, "map_width": 8, "map_height": 8, "max_steps": 4}
SMAX |= {"world_steps_per_env_step": 1, "time_per_step": 0.5}
HANABI = {"num_colors": 2, "hand_size": 2}


def play(name, args, length):
    """The env, its library's first states, the steps of random play, and each step's keys."""
    env_id, seed = resolve_env(name, args), prng.root_seed(1, 2)
    env, acting = make_env(env_id), partial(act, env_id.spec, on_device(random_policy(env_id)))
    played = graph.compiled(lambda s: rollout(env, acting, start(env, s, COPIES), s, length).steps)
    keys = [keys_from(prng.step_seeds(seed, time)[1], COPIES).numpy() for time in range(length)]
    return (
        env_id,
        keys_from(seed, COPIES).numpy(),
        tf.nest.map_structure(np.asarray, played(seed)),
        keys,
    )


def beside_jaxmarl(name, args, length, masks):
    """Check each copy's first episode against the library's, and return how those ended."""
    env_id, first_keys, steps, keys = play(f"jaxmarl/{name}", args, length)
    env, running = jaxmarl.make(name, **args), np.ones(COPIES, bool)
    step, allowed = jax.jit(jax.vmap(env.step_env)), jax.jit(jax.vmap(getattr(env, masks)))
    obs, state = jax.jit(jax.vmap(env.reset))(first_keys)
    ends = np.zeros([2, COPIES], bool)
    for time in range(length):
        legal, acts = allowed(state), steps.alive[time] > 0
        seen = np.stack([np.hstack([obs[a], legal[a]]) for a in env.agents]) * acts[..., None]
        assert steps.obs[0][time][:, running] == pytest.approx(seen[:, running], abs=1e-5)
        assert (steps.action[0][time] <= np.stack([legal[a] for a in env.agents]))[:, running].all()
        # One that does not act has only the action that does nothing.
        assert (acts == [legal[a].sum(axis=1) > 1 for a in env.agents])[:, running].all()
        chosen = zip(env.agents, steps.action[0][time].argmax(-1), acts, strict=True)
        actions = {a: np.where(on, own, legal[a].argmax(axis=1)) for a, own, on in chosen}
        obs, state, reward, done, _ = step(keys[time], state, actions)
        paid = np.stack([reward[a] for a in env.agents])
        assert steps.reward[time][:, running] == pytest.approx(paid[:, running], abs=1e-6)
        flags = np.array([steps.terminated[time], steps.truncated[time]])
        assert (flags.any(axis=0) == done["__all__"])[running].all()
        ends |= flags & running
        running &= ~flags.any(axis=0)
    return env_id, steps, *ends


def test_smax_has_its_own_results_with_dead_units_and_a_time_limit_that_is_no_termination():
    env, steps, terminated, truncated = beside_jaxmarl(
        "HeuristicEnemySMAX", SMAX, 5, "get_avail_actions"
    )
    assert (env.spec.horizon, env.allies, env.turn_based) == (5, ((0, 1),), False)
    assert terminated.any() and truncated.any() and (terminated != truncated).all()
    assert 0 < steps.alive.mean() < 1 and steps.reward.any()
    # Whoever has lost or won, it is a termination only if a side is dead.
    has_allies = steps.next_obs[0][..., :-6].any(axis=(1, 3))
    assert has_allies[steps.truncated].all()


def test_hanabi_has_its_own_results_and_one_player_acts_at_a_time():
    env, steps, terminated, truncated = beside_jaxmarl("hanabi", HANABI, 12, "get_legal_moves")
    assert env.turn_based and terminated.any() and not truncated.any()
    assert (steps.alive.sum(axis=1) == 1).all() and steps.reward.any()
    goes_on = ~steps.terminated[:-1, None].repeat(2, axis=1)
    assert (steps.waits[:-1] == (steps.alive[1:] == 0))[goes_on].all()


def test_gymnax_has_its_own_results_and_no_transition_crosses_a_reset():
    _, first_keys, steps, keys = play(CART, SHORT, 26)
    env, params = gymnax.make("CartPole-v1")
    params, running = params.replace(max_steps_in_episode=12), np.ones(COPIES, bool)
    step = jax.jit(jax.vmap(partial(env.step, params=params)))
    obs, state = jax.vmap(partial(env.reset, params=params))(first_keys)
    for time in range(12):
        assert steps.obs[0][time, 0, running] == pytest.approx(np.array(obs)[running], abs=1e-5)
        obs, state, reward, ended, cut, info = step(
            keys[time], state, steps.action[0][time, 0].argmax(-1)
        )
        final = np.array(info["final_observation"])
        assert steps.next_obs[0][time, 0, running] == pytest.approx(final[running], abs=1e-5)
        assert (steps.reward[time, 0] == reward)[running].all()
        assert (steps.terminated[time] == ended)[running].all()
        assert (steps.truncated[time] == cut & ~ended)[running].all()
        running &= ~np.asarray(ended)
    assert steps.terminated.any() and steps.truncated.any()
    ended = (steps.terminated | steps.truncated)[:-1]
    starts, following = steps.obs[0][1:, 0][ended], steps.next_obs[0][:-1, 0]
    assert np.abs(starts).max() <= 0.05 and len(np.unique(starts, axis=0)) == len(starts) > COPIES
    assert (following == steps.obs[0][1:, 0])[~ended].all()


def test_an_end_at_the_time_limit_is_a_termination_only_if_it_would_have_come_anyway():
    env, _, steps, _ = play(RIDDLE, {}, 6)
    at_limit = steps.age == 6
    assert env.spec.horizon == 6 and steps.terminated[at_limit].any() and steps.truncated.any()
    assert (steps.terminated == steps.reward.any(axis=1)).all()  # an answer is paid, and ends it


def test_an_env_that_only_runs_out_of_time_never_terminates():
    env = resolve_env("jaxmarl/MPE_simple_v3", {"max_steps": 3})
    assert (env.spec.horizon, env.early_end) == (4, False)
    assert not resolve_env("gymnax/Pendulum-v1", {"g": 5.0}).early_end


def test_a_users_env_whose_waiting_agents_have_empty_masks_is_turn_based():
    class InTheRoom(type(jaxmarl.make("switch_riddle"))):
        def get_avail_actions(self, state):
            return {a: jnp.full(3, i == state.agent_in_room) for i, a in enumerate(self.agents)}

    env, _, steps, _ = play(InTheRoom, {}, 3)
    assert env.turn_based and (steps.alive.sum(axis=1) == 1).all()


def test_a_factorys_wrappers_act_and_start_no_episode_of_their_own():
    from gymnax.wrappers import purerl
    from jaxmarl.wrappers.baselines import LogWrapper

    def sticky():
        env, params = gymnax.make("CartPole-v1")
        return purerl.LogWrapper(purerl.StickyActionWrapper(env, 1.0)), params

    _, _, steps, _ = play(sticky, {}, 12)
    assert (np.diff(steps.next_obs[0][:5, 0, :, 1], axis=0) < 0).all()  # it keeps pushing left
    assert np.abs(steps.next_obs[0][:, 0][steps.terminated][:, 2]).min() > 0.2
    assert resolve_env(lambda: LogWrapper(jaxmarl.make("switch_riddle")), {}).spec.horizon == 6


def test_resuming_is_exact(monkeypatch):
    options = {k: v for k, v in TINY.items() if "bc" not in k and "disc" not in k}
    options |= {"env_arg": SHORT, "learner": "ppo", "minibatches": 1, "epochs": 1}
    whole = mairl.expert(CART, out="whole", **options | {"steps": 400})
    real, calls = loop.Updater.__call__, []

    def interrupt(*given, **more):
        if len(calls) == 1:
            raise KeyboardInterrupt
        calls.append(1)
        return real(*given, **more)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Updater, "__call__", interrupt)
        mairl.expert(CART, out="broken", **options | {"steps": 400})
    assert 0 < mairl.inspect("broken")["steps"] < 400
    # A line of metrics is the mean since the last one, or since the run went on.
    np.testing.assert_equal(*(outcome(x) | {"metrics": 0} for x in (mairl.resume("broken"), whole)))


def by_turns(key, obs, memory=jnp.array(1)):  # noqa: B008
    return {"agent_0": memory % 2}, memory + 1


@cache
def alternated(folder):
    return mairl.record(by_turns, env=CART, env_arg=SHORT, episodes=300, out=folder / "turns.npz")


def test_a_jax_function_keeps_its_memory_for_an_episode(tmp_path_factory):
    demos = read_demos(alternated(tmp_path_factory.getbasetemp()))
    assert demos.episodes == 300
    assert all(
        (demos.actions[rows, 0] == np.arange(1, 13) % 2).all() for rows in demos.episode_rows
    )


def test_a_recording_with_random_starts_is_played_back_from_its_seeds(tmp_path_factory):
    path = alternated(tmp_path_factory.getbasetemp())
    assert mairl.render(path, episodes=2, size=64, out="a.gif").returns == [[[12.0], [12.0]]]
    demos = read_demos(path)
    made = mairl.make_demos(
        demos.obs, [demos.actions], lengths=demos.lengths, env=CART, env_arg=SHORT
    )
    with pytest.raises(MairlError, match="episode 0 differs at step 0"):
        mairl.render(made, out="b.gif")
    with pytest.raises(MairlError, match="chance has a part in gymnax/CartPole-v1"):
        mairl.make_demos(None, [0, 1, 0], lengths=[3], env=CART)
    assert not Path("b.gif").exists()


def test_dagger_asks_a_jax_function_for_each_episode_in_order(tmp_path_factory):
    demos = read_demos(alternated(tmp_path_factory.getbasetemp()))
    expert = own_policy(by_turns).in_graph(demos.env.spec, [True])
    [labels] = sampled_labels(expert, demos, prng.root_seed(0, 0))
    assert (labels.argmax(axis=1) == demos.actions[:, 0]).all()


def test_a_jax_function_plays_beside_other_policies_and_draws_from_its_key():
    def never_tells(key, obs):
        return {"agent_1": jax.random.randint(key, (), 0, 2)}

    path = mairl.record("random", env=RIDDLE, agent={1: never_tells}, episodes=50, out="a.npz")
    assert [set(each) for each in read_demos(path).actions.T] == [{0, 1, 2}, {0, 1}, {0, 1, 2}]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda key, obs: {"agent_0": 2}, "action for agent_0 that is not in its space"),
        (lambda key, obs, memory: 0, "memory needs a default"),
        (lambda key, obs, memory=0: ({"agent_0": 0}, memory + 0.5), "starts as int32, and becomes"),
        (lambda key, obs: 0, r"must return a dict with an action for each of \['agent_0'\]"),
        (lambda key, obs: {"agent_0": int(obs["agent_0"][0])}, "cannot be compiled.*test_jax_envs"),
    ],
)
def test_a_faulty_jax_function_is_refused(policy, message):
    with pytest.raises(MairlError, match=message):
        mairl.evaluate(policy, env=CART, env_arg=SHORT, episodes=2)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("jaxmarl/hanabbi", {}, "Did you mean 'hanabi'"),
        ("gymnax/Cartpole", {}, "Did you mean 'CartPole-v1'"),
        ("jaxmarl/SMAX", {"map_name": "2s3y"}, "Did you mean '2s3z'"),
        (CART, {"gravty": 1}, "gravty"),
        (RIDDLE, {"max_episode_steps": 7}, "can only shorten this env's 6 steps"),
    ],
)
def test_a_wrong_name_or_option_is_refused(name, args, message):
    with pytest.raises(MairlError, match=message):
        resolve_env(name, args)


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MairlError, match=r'needs jaxmarl.*pip install "\.\[jax\]"'):
        mairl.evaluate("random", env="jaxmarl/storm")


def test_what_a_module_prints_after_resetting_stdout_stays_out_of_the_json():
    """JaxMARL does that as it is imported."""
    Path("lab.py").write_text(
        "import sys, gymnasium\nsys.stdout = sys.__stdout__\nprint('noise')\n"
        "def env():\n    return gymnasium.make('CartPole-v1')\n"
    )
    mairl.record("random", env="gym/CartPole-v1", episodes=1, out="a.npz")
    words = [sys.executable, "-m", "mairl", "inspect", "a.npz", "--env", "lab:env", "--json"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["episodes"] == 1 and "noise" in done.stderr
