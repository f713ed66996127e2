"""Generalised advantage estimation (Schulman et al., 2016). Axes are [time, agents, envs]."""

from mairl.environments.base import Steps
from mairl.utils import graph, tf


def bootstrap_slots(steps: Steps, horizon: int) -> tf.Tensor:
    """Return where returns bootstrap from a next observation: time limits, and the batch's end.

    An env has few such steps in a batch, so only they need a second pass through the networks.
    The result is one-hot, [time, slots, envs]: which slot holds a step's next observation.
    """
    length = steps.truncated.shape[0]
    last = (tf.range(length) == length - 1)[:, None]
    cut = tf.cast(steps.truncated | last, tf.int32)
    slots = -(-(length - 1) // horizon) + 1
    return tf.one_hot(cut * tf.cumsum(cut, axis=0) - 1, slots, axis=1)


def advantages(
    steps: Steps,
    value: tf.Tensor,
    bootstrap_value: tf.Tensor,
    gamma: float,
    gae_lambda: float,
) -> tf.Tensor:
    """Return A_t = r_t + gamma V' - V_t + gamma lambda A_t+1, never across an episode's end.

    V' is 0 after a termination, `bootstrap_value` at the time limit and the batch's end, and
    otherwise the next step's value. While an agent waits for its turn, gamma and lambda are 1. So
    the rewards that come meanwhile belong to its last move, and V' is that of its next one.
    """
    length = value.shape[0]
    terminated, truncated = steps.terminated[:, None], steps.truncated[:, None]
    following = tf.concat([value[1:], bootstrap_value[-1:]], axis=0)
    following = tf.where(terminated, 0.0, tf.where(truncated, bootstrap_value, following))
    discount, decay = gamma, gamma * gae_lambda
    if tf.is_tensor(steps.waits):
        discount, decay = (tf.where(steps.waits, 1.0, each) for each in (discount, decay))
    error = steps.reward + discount * following - value
    decay = tf.where(terminated | truncated, 0.0, decay)

    def step(index: tf.Tensor, later: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        time = length - 1 - index
        advantage = tf.gather(error, time) + tf.gather(decay, time) * later
        return advantage, advantage

    return graph.scan(length, step, tf.zeros_like(error[0]), error[0])[1][::-1]
