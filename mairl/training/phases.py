"""Training's phases, cloning and then rollouts, each compiled into calls that take many steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from mairl.algorithms import acktr, kfac
from mairl.algorithms.acktr import Metrics
from mairl.algorithms.train_step import TrainState, clone_step, update_step
from mairl.algorithms.transitions import Transitions
from mairl.config.training import Config
from mairl.environments.base import Env
from mairl.utils import graph


@dataclass(frozen=True)
class Phase:
    name: str
    total: int  # steps to take
    unit: str  # what progress is counted in
    unit_size: int  # how many of those a step is
    advance: Any  # see `many_steps`
    refresh: Any  # state -> state with new K-FAC inverses, between two calls of `advance`
    done: Callable[[TrainState], tf.Tensor]  # the steps taken
    compiles: bool = True
    check: Callable[[], None] = lambda: None  # raises if the env failed in the last call


def many_steps(
    step: Callable[[TrainState, Any], tuple[TrainState, Metrics]], most: int, xla: bool = True
) -> Any:
    """One computation: (state, demos, count) -> (state, metrics).

    Each metric has `most` rows, of which the steps fill the first `count`.
    """
    traced_step = graph.compiled(step, xla=False)  # traced once, for its shapes and for the loop

    def advance(
        state: TrainState, demos: Transitions | None, count: tf.Tensor
    ) -> tuple[TrainState, Metrics]:
        def body(index: tf.Tensor, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
            state, metrics = traced_step(carry[0], demos)
            return state, {
                name: tf.tensor_scatter_nd_update(rows, [[index]], metrics[name][None])
                for name, rows in carry[1].items()
            }

        shapes = traced_step.get_concrete_function(state, demos).structured_outputs[1]
        zeros = {name: tf.zeros([most, *like.shape], like.dtype) for name, like in shapes.items()}
        return graph.repeat(count, body, (state, zeros))

    return graph.compiled(advance, xla)


def refresh_opponents(state: TrainState) -> TrainState:
    return state._replace(opponent_kfac=tuple(map(kfac.refresh, state.opponent_kfac)))


def cloning_phase(config: Config) -> Phase:
    def refresh(state: TrainState) -> TrainState:
        return refresh_opponents(state)._replace(bc_kfac=tuple(map(kfac.refresh, state.bc_kfac)))

    return Phase(
        name="bc",
        total=config.settings.bc_iters,
        unit="batches",
        unit_size=1,
        advance=many_steps(partial(clone_step, config), config.settings.inverse_every),
        refresh=graph.compiled(refresh, xla=False),
        done=lambda state: state.cloned,
    )


def rollout_phase(config: Config, env: Env) -> Phase:
    def refresh(state: TrainState) -> TrainState:
        return refresh_opponents(state)._replace(acktr=acktr.refresh(state.acktr))

    return Phase(
        name=config.algo,
        total=config.settings.updates,
        unit="steps",
        unit_size=config.settings.timesteps_per_batch,
        advance=many_steps(
            partial(update_step, config, env), config.settings.inverse_every, env.compiles
        ),
        refresh=graph.compiled(refresh, xla=False),
        done=lambda state: state.updates,
        compiles=env.compiles,
        check=env.check,
    )
