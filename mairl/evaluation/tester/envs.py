"""Building the env that a tester is given, as one that follows the gym3 protocol."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from mairl.environments.external.gl import EnvInWorker, require_gl
from mairl.environments.external.probe import is_mujoco
from mairl.environments.external.protocols import build, make_registered
from mairl.environments.registry import GYM, resolve_env
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.env_frames import RenderedStepper
from mairl.utils.device import load_tensorflow
from mairl.utils.parsers import Pairs, pairs

DEFAULT_NUM = 16  # copies of a mairl env

Factory = Callable[..., Any] | EnvId
GYM3 = ("num", "observe", "act")


def factory_of(given: object, name: str, env_arg: Pairs) -> Factory:
    args = pairs("env_arg", env_arg)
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


def on_arrays(function: Callable[..., Any], *values: Any) -> Any:
    """Apply a function to arrays, or key by key to dicts of them."""
    if isinstance(values[0], Mapping):
        return {key: on_arrays(function, *(each[key] for each in values)) for key in values[0]}
    return function(*values)


class GymnasiumCopies:
    """Gymnasium envs as one gym3 env. Each resets in the step that ends its episode.

    gymnasium.vector would batch a Tuple space as [parts, num], and agents expect [num, parts].
    """

    def __init__(self, envs: list[Any], seed: list[int]) -> None:
        self.envs, self.num = envs, len(envs)
        seeds = np.random.SeedSequence(seed).generate_state(self.num).tolist()
        self.obs = [env.reset(seed=each)[0] for env, each in zip(envs, seeds, strict=True)]
        self.reward, self.first = np.zeros(self.num), np.ones(self.num, bool)

    def observe(self) -> tuple[np.ndarray, Any, np.ndarray]:
        return self.reward, on_arrays(lambda *parts: np.stack(parts), *self.obs), self.first

    def act(self, actions: Any) -> None:
        for index, env in enumerate(self.envs):
            action = on_arrays(itemgetter(index), actions)
            obs, self.reward[index], terminated, truncated, _ = env.step(action)
            self.first[index] = terminated or truncated
            self.obs[index] = env.reset()[0] if self.first[index] else obs

    def get_info(self) -> list[dict[str, Any]]:
        return [
            {"rgb": env.render()} if env.render_mode == "rgb_array" else {} for env in self.envs
        ]


class NamedEnvCopies:
    """A mairl env as a gym3 env. Agents' observations, actions and rewards are side by side."""

    def __init__(
        self, env_id: EnvId, seed: list[int], num: int = DEFAULT_NUM, **offered: Any
    ) -> None:
        if env_id.draws_with_gl and "render_mode" in offered:
            require_gl()
        self.stepper, self.num = RenderedStepper(env_id, num, **offered), num
        self.stepper.reset(seed)
        self.reward = np.zeros([num, len(env_id.spec.agents)], np.float32)

    def observe(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        spaces = self.stepper.env_id.spec.observations
        flat = [space.to_flat(x) for space, x in zip(spaces, self.stepper.obs, strict=True)]
        return self.reward, np.hstack(flat), self.stepper.carry.age.numpy() == 0

    def act(self, actions: Any) -> None:
        env = self.stepper.env_id
        shape = [self.num, env.spec.action_columns[-1].stop]
        try:
            if isinstance(actions, Mapping):
                actions = np.hstack(
                    [np.reshape(actions[k], [self.num, -1]) for k in env.spec.agents]
                )
            steps = self.stepper.step(np.asarray(actions, float).reshape(shape))
        except (KeyError, TypeError, ValueError) as error:
            raise MairlError(
                f"{env.name} takes actions {shape} of its agents' spaces: {error}."
            ) from None
        self.reward = steps.reward.T
        if steps.terminated[0] or steps.truncated[0]:
            self.stepper.open_episode()

    def get_info(self) -> list[dict[str, Any]]:
        """Return a picture of the first copy only, since only that is ever shown."""
        return [{"rgb": self.stepper.picture()}]

    def close(self) -> None:
        self.stepper.env.close()


@contextmanager
def open_env(factory: Factory, seed: list[int], **overrides: Any) -> Iterator[Any]:
    """Yield a new gym3 env, and close it afterwards. A user's own gym3 env ignores `seed`."""
    num = overrides.get("num")
    if isinstance(factory, EnvId):
        with load_tensorflow(-1), closing(NamedEnvCopies(factory, seed, **overrides)) as copies:
            yield copies
        return

    with ExitStack() as stack:

        def close_later(env: Any) -> Any:
            stack.callback(getattr(env, "close", lambda: None))
            return env

        env, taken = build(factory, overrides)
        close_later(env)
        if "render_mode" in taken and is_mujoco(env):
            require_gl()
            env = close_later(EnvInWorker(partial(factory, **taken)))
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
            others = [close_later(factory(**taken)) for _ in range((num or 1) - 1)]
            if any(other is env for other in others):
                raise MairlError("the factory gave the same env twice. Let it build a new one.")
            yield GymnasiumCopies([env, *others], seed)
