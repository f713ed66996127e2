"""The `Recorder` as a wrapper of each library, whose own wrappers accept nothing else."""

from copy import deepcopy
from typing import Any

import gymnasium
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from mairl.api.recorder import Recorder
from mairl.environments.external.protocols import StepResult
from mairl.errors import MairlError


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


class AecRecorder(Recorder, BaseWrapper):  # type: ignore[misc]
    def __init__(self, env: Any, **options: Any) -> None:
        BaseWrapper.__init__(self, env)
        super().__init__(env, **options)
        # The actions and the result so far, of a step in which others have yet to move.
        self._pending: tuple[dict[Any, Any], StepResult | None] = {}, None

    def reset(self, *args: Any, **keywords: Any) -> None:
        """Start an episode. One that had not ended is kept as truncated."""
        self.env.reset(*args, **keywords)
        self._start(self._wrapper.read(), *args, **keywords)
        self._pending = {}, None

    def step(self, action: Any) -> None:
        """Take the selected agent's action, or None for one that has finished, and keep it."""
        if not self._episodes or not self.env.agents:
            raise MairlError("no episode is under way. Call reset first.")
        episode, agent = self._episodes[-1], self.env.agent_selection
        (actions, result), has_finished = self._pending, self._wrapper.has_finished(agent)
        kept = deepcopy(action)  # the env or the user may reuse arrays
        self.env.step(action)
        if not has_finished:
            actions = actions | {agent: kept}
        elif not actions:  # it belongs to the step before, which now shows who moves next
            actions, result = episode.pop()
        result = deepcopy(self._wrapper.read(result, not has_finished))
        self._pending = actions, result
        if all(each in actions or each not in result.active for each in episode[-1][1].active):
            episode.append((actions, result))
            self._pending = {}, None


def kind_for(env: Any) -> type[Recorder]:
    if hasattr(env, "agent_iter"):
        return AecRecorder
    if hasattr(env, "possible_agents"):
        return ParallelRecorder
    return GymnasiumRecorder if isinstance(env, gymnasium.Env) else Recorder
