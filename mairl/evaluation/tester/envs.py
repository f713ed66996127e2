"""Building the env that a tester is given, as one that follows the gym3 protocol."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from mairl.environments.custom import GYM
from mairl.environments.external.builder import build, make_registered
from mairl.environments.registry import resolve_env
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.utils.device import load_tensorflow

Factory = Callable[..., Any] | EnvId
GYM3 = ("num", "observe", "act")


def factory_of(given: object, name: str, args: Mapping[str, Any]) -> Factory:
    if isinstance(given, str) and given.startswith(GYM):
        return partial(make_registered, given.removeprefix(GYM), **args)
    if isinstance(given, str):
        return resolve_env(given, args)
    if not callable(given):
        raise MairlError(
            f"{name} must be a function that builds an env, a built-in env's name or gym/ID, not a "
            f"{type(given).__name__}."
        )
    return partial(given, **args) if args else given


def stacked(values: list[Any]) -> Any:
    if isinstance(values[0], Mapping):
        return {key: stacked([each[key] for each in values]) for key in values[0]}
    return np.stack(values)


class GymnasiumCopies:
    """Gymnasium envs as one gym3 env. Each resets in the step that ends its episode."""

    def __init__(self, envs: list[Any], seed: list[int]) -> None:
        self.envs, self.num = envs, len(envs)
        seeds = np.random.SeedSequence(seed).generate_state(self.num).tolist()
        self.obs = [env.reset(seed=each)[0] for env, each in zip(envs, seeds, strict=True)]
        self.reward, self.first = np.zeros(self.num), np.ones(self.num, bool)

    def observe(self) -> tuple[np.ndarray, Any, np.ndarray]:
        return self.reward, stacked(self.obs), self.first

    def act(self, actions: np.ndarray) -> None:
        for index, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            obs, self.reward[index], terminated, truncated, _ = env.step(action)
            self.first[index] = terminated or truncated
            self.obs[index] = env.reset()[0] if self.first[index] else obs

    def get_info(self) -> list[dict[str, Any]]:
        return [
            {"rgb": env.render()} if env.render_mode == "rgb_array" else {} for env in self.envs
        ]


@contextmanager
def opened(factory: Factory, seed: list[int], **overrides: Any) -> Iterator[Any]:
    """A new gym3 env, which is closed afterwards. `seed` is for those that are built here."""
    num = overrides.get("num")
    if isinstance(factory, EnvId):
        with load_tensorflow(None):
            from mairl.evaluation.tester.named_envs import NamedEnvCopies

            with closing(NamedEnvCopies(factory, seed, **overrides)) as copies:
                yield copies
        return

    with ExitStack() as stack:

        def closed_later(env: Any) -> Any:
            stack.callback(getattr(env, "close", lambda: None))
            return env

        env, taken = build(factory, overrides)
        closed_later(env)
        if all(hasattr(env, name) for name in GYM3):
            if num not in (None, env.num):
                raise MairlError(
                    f"{num} envs are needed, and the factory built {env.num}. Let it take a "
                    "keyword num."
                )
            yield env
        elif hasattr(env, "num_envs") or not hasattr(env, "np_random"):
            raise MairlError(
                f"the factory built a {type(env).__name__}. It must build a gym3 env, with "
                f"{', '.join(GYM3)}, or a single Gymnasium env, of which the tester makes copies."
            )
        else:
            others = [closed_later(factory(**taken)) for _ in range((num or 1) - 1)]
            if any(other is env for other in others):
                raise MairlError("the factory gave the same env twice. Let it build a new one.")
            yield GymnasiumCopies([env, *others], seed)
