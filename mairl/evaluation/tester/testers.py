"""The two testers. docs/tester.md describes the protocols."""

import copy
import itertools
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from mairl.errors import MairlError
from mairl.evaluation.tester.envs import Factory, factory_of, opened
from mairl.evaluation.tester.loop import Choose, chooser, on_arrays, returns_of, steps, warn_if_cut
from mairl.evaluation.tester.screen import picture, screen
from mairl.rollouts.quota import EpisodeQuota
from mairl.utils.parsers import pairs, parse_bool, whole

COUNT = whole(1, 10**15)
STEP_KEYS = ("observations", "firsts", "actions", "rewards")  # in the order of a Step's fields


class Base:
    def __init__(self, preprocessor: Any, channels_first: bool, seed: int, most_steps: int) -> None:
        if preprocessor is not None and not callable(getattr(preprocessor, "preprocess_obs", None)):
            raise MairlError("the preprocessor needs a method preprocess_obs. Pass None for none.")
        self._preprocessor, self._most_steps = preprocessor, most_steps
        self._channels_first = parse_bool("channels_first", channels_first)
        self._seed, self._builds = whole(0)("seed", seed), itertools.count()

    def _open(self, factory: Factory, **overrides: Any) -> Any:
        """Each env gets seeds of its own, so that no call replays another's episodes."""
        return opened(factory, [self._seed, next(self._builds)], **overrides)

    def _chooser(self, agent: Any, keywords: Mapping[str, Any]) -> Choose:
        return chooser(agent, self._preprocessor, self._channels_first, keywords)

    def _returns(self, env: Any, choose: Choose, episodes: int) -> list[Any]:
        quota = EpisodeQuota(np.full(env.num, -(-episodes // env.num)))
        for _ in steps(env, choose, quota, self._most_steps):
            pass
        warn_if_cut(quota, self._most_steps)
        return returns_of(quota)


class Tester(Base):
    """Measures an agent's returns, with its likeliest actions unless told otherwise."""

    __test__ = False  # to pytest, the name looks like a class of tests

    def __init__(
        self,
        make_eval_env: Any,
        preprocessor: Any = None,
        max_timesteps: float = 1e6,
        *,
        channels_first: bool = False,
        seed: int = 0,
        env_arg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(preprocessor, channels_first, seed, COUNT("max_timesteps", max_timesteps))
        self._factory = factory_of(make_eval_env, "make_eval_env", pairs("env_arg", env_arg))

    def evaluate(self, agent: Any, min_traj: int, **kwargs: Any) -> list[Any]:
        """At least `min_traj` undiscounted returns, as many from each env."""
        choose, episodes = self._chooser(agent, {"det": True} | kwargs), COUNT("min_traj", min_traj)
        with self._open(self._factory) as env:
            return self._returns(env, choose, episodes)


class ModularTester(Base):
    """Evaluates, shows and records an agent, in a test env and optionally a train env."""

    def __init__(
        self,
        eval_env_cfg: Any,
        preprocessor: Any = None,
        max_eval_timesteps: float = 1e6,
        min_eval_episodes: int = 5,
        train_env_cfg: Any = None,
        *,
        channels_first: bool = False,
        seed: int = 0,
        env_arg: Mapping[str, Any] | None = None,
    ) -> None:
        most_steps = COUNT("max_eval_timesteps", max_eval_timesteps)
        super().__init__(preprocessor, channels_first, seed, most_steps)
        self._episodes = COUNT("min_eval_episodes", min_eval_episodes)
        self._factories = [factory_of(eval_env_cfg, "eval_env_cfg", pairs("env_arg", env_arg))]
        if train_env_cfg is not None:
            self._factories.append(
                factory_of(train_env_cfg, "train_env_cfg", pairs("env_arg", env_arg))
            )

    def _opened(self, test: bool, **overrides: Any) -> Any:
        which = 0 if parse_bool("test", test) else 1
        if which >= len(self._factories):
            raise MairlError("test=False needs a train env. Give the tester a train_env_cfg.")
        return self._open(self._factories[which], **overrides)

    def evaluate(self, agent: Any, **kwargs: Any) -> list[Any] | dict[str, list[Any]]:
        """Returns in the test env or, with a train env, those of both under "" and "_train"."""
        choose = self._chooser(agent, kwargs)
        with self._opened(True) as env:
            num, tested = env.num, self._returns(env, choose, self._episodes)
        if len(self._factories) == 1:
            return tested
        with self._opened(False, num=num) as env:
            return {"": tested, "_train": self._returns(env, choose, self._episodes)}

    def visualize(
        self,
        agent: Any,
        num_episodes: int = 1,
        test: bool = True,
        *,
        out: Any = None,
        force: bool = False,
        **kwargs: Any,
    ) -> list[Any]:
        """Show episodes in a window, or write them to `out`, and give their returns."""
        choose = self._chooser(agent, kwargs)
        return self._one_env(choose, num_episodes, test, None, (out, force), ())["returns"]

    def record_metrics(
        self,
        agent: Any,
        num_episodes: int = 1,
        metric: Any = None,
        visualize: bool = False,
        test: bool = True,
        *,
        out: Any = None,
        force: bool = False,
        **kwargs: Any,
    ) -> dict[str, list[Any]]:
        """Every step of some episodes in one env, with the metric's values."""
        shown = (out, force) if parse_bool("visualize", visualize) or out is not None else None
        choose = self._chooser(agent, kwargs)
        return self._one_env(choose, num_episodes, test, metric, shown, STEP_KEYS)

    def _one_env(
        self,
        choose: Choose,
        episodes: int,
        test: bool,
        metric: Any,
        shown: tuple[Any, bool] | None,
        keys: tuple[str, ...],
    ) -> dict[str, list[Any]]:
        names, quota = (
            metric_names(metric),
            EpisodeQuota(np.array([COUNT("num_episodes", episodes)])),
        )
        found: dict[str, list[Any]] = {name: [] for name in (*keys, *names)}
        overrides = {"render_mode": "rgb_array"} if shown else {}
        with self._opened(test, num=1, **overrides) as env, ExitStack() as stack:
            show = stack.enter_context(screen(*shown)) if shown else None

            def before_step(obs: Any) -> None:
                values = {} if metric is None else metric.get()
                for name in names:
                    if name not in values:
                        raise MairlError(f"the metric lists {name!r}, and get() does not give it.")
                    found[name].append(copy.deepcopy(values[name]))
                if show:
                    show(picture(env, obs))

            for step in steps(env, choose, quota, self._most_steps, before_step):
                for key, value in zip(keys, step, strict=False):
                    found[key].append(value)
        warn_if_cut(quota, self._most_steps)
        return {"returns": returns_of(quota), **found}

    def collect_transitions(
        self,
        agent: Any,
        num_transitions: int = 6400,
        num_envs: int = 64,
        test: bool = True,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Transitions in rows, step * num_envs + env. Its returns favour short episodes."""
        rows, num = COUNT("num_transitions", num_transitions), COUNT("num_envs", num_envs)
        choose, length = self._chooser(agent, kwargs), -(-rows // num)
        quota = EpisodeQuota(np.full(num, length))
        with self._opened(test, num=num) as env:
            fields = zip(*steps(env, choose, quota, length), strict=True)
        found = {
            key: on_arrays(lambda *parts: np.concatenate(parts)[:rows], *values)
            for key, values in zip(STEP_KEYS, fields, strict=True)
        }
        # An episode that ended in a row that was trimmed away is not among those returned.
        whole_ones = [each for each in quota.finished if each.step * num + each.copy < rows]
        return found | {"returns": [each.total.tolist() for each in whole_ones]}


def metric_names(metric: Any) -> list[str]:
    if metric is None:
        return []
    if not hasattr(metric, "logged_metrics") or not callable(getattr(metric, "get", None)):
        raise MairlError("a metric needs a list logged_metrics and a method get.")
    for name in metric.logged_metrics:
        if name in ("returns", *STEP_KEYS):
            raise MairlError(f"the metric's name {name!r} is a key of the result. Rename it.")
    return list(dict.fromkeys(metric.logged_metrics))
