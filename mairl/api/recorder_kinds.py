"""The `Recorder` as a wrapper of each library, whose own wrappers accept nothing else."""

from typing import Any

import gymnasium
from pettingzoo.utils.wrappers import BaseParallelWrapper

from mairl.api.recorder import Recorder


class GymnasiumRecorder(Recorder, gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, **options: Any) -> None:
        gymnasium.Wrapper.__init__(self, env)
        super().__init__(env, **options)


class ParallelRecorder(Recorder, BaseParallelWrapper):  # type: ignore[misc]
    pass


def kind_for(env: Any) -> type[Recorder]:
    if hasattr(env, "possible_agents"):
        return ParallelRecorder
    return GymnasiumRecorder if isinstance(env, gymnasium.Env) else Recorder
