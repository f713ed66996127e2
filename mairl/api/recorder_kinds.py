"""The `Recorder` as a wrapper of each library, whose own wrappers accept nothing else."""

from typing import Any

import gymnasium
from pettingzoo.utils.wrappers import BaseParallelWrapper

from mairl.api.recorder import Recorder


class GymnasiumRecorder(Recorder, gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, **options: Any) -> None:
        gymnasium.Wrapper.__init__(self, env)
        super().__init__(env, **options)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec  # from which `gymnasium.make` builds the env alone

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Start an episode, with the keywords by name, as Gymnasium's checker requires."""
        return super().reset(seed=seed, **({} if options is None else {"options": options}))


class ParallelRecorder(Recorder, BaseParallelWrapper):  # type: ignore[misc]
    pass


def kind_for(env: Any) -> type[Recorder]:
    if hasattr(env, "possible_agents"):
        return ParallelRecorder
    return GymnasiumRecorder if isinstance(env, gymnasium.Env) else Recorder
