"""A gated recurrent unit (Cho et al., 2014), over one step or over sequences.

    h' = z h + (1 - z) tanh(W x + r (U h)),  with the gates r and z

Its two dense layers, from x and from h, each give r, z and the candidate side by side.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mairl.networks.encoder import Layers, Shape, Trace, orthogonal
from mairl.utils import tf

LONGEST_DECAY = 4.0  # as the logarithm of a number of steps


class History(NamedTuple):
    """Where a batch's sequences come from. Its rows are all their first steps, then the second."""

    memory: tf.Tensor  # [..., agents, sequences, units], before the first step
    age: tf.Tensor = ()  # [1, rows, 1], with several steps: the memory is cleared where it is 0


def shapes(inputs: int, units: int) -> list[Shape]:
    return [(inputs + 1, 3 * units), (units + 1, 3 * units)]


def init(rng: np.random.Generator, count: int, inputs: int, units: int) -> list[np.ndarray]:
    """Return first weights that give memories of many lengths (Tallec and Ollivier, 2018)."""
    layers = [orthogonal(rng, count, shape, 1.0) for shape in shapes(inputs, units)]
    layers[0][:, -1, units : 2 * units] = np.linspace(-LONGEST_DECAY, LONGEST_DECAY, units)
    return layers


def step(memory: tf.Tensor, from_input: tf.Tensor, bias: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    new, old = (tf.split(each, 3, -1) for each in (from_input, memory @ kernel + bias))
    reset, kept = (tf.sigmoid(new[gate] + old[gate]) for gate in (0, 1))
    return kept * memory + (1 - kept) * tf.tanh(new[2] + reset * old[2])


def gradients(inputs: Sequence[tf.Tensor], after: tf.Tensor) -> list[tf.Tensor]:
    """Return the gradient at each of a step's inputs, given that at its result."""
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = step(*inputs)
    return tape.gradient(result, list(inputs), after)


def over_sequences(history: History, *inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the memory before and after each row. tf.scan's own gradient takes quadratic time."""
    first, goes_on = history.memory, tf.cast(history.age > 0, tf.float32)

    def scan(body: Callable[..., Any], start: Any, *rows: tf.Tensor, reverse: bool = False) -> Any:
        parts = (tf.reshape(x, [x.shape[0], -1, first.shape[1], x.shape[2]]) for x in rows)
        by_time = [tf.transpose(each, [1, 0, 2, 3]) for each in parts]
        found = tf.scan(lambda last, now: body(last, *now), by_time, start, reverse=reverse)
        return tf.reshape(tf.transpose(found, [1, 0, 2, 3]), [first.shape[0], -1, first.shape[2]])

    def before(after: tf.Tensor) -> tf.Tensor:
        return goes_on * tf.concat([first, after[:, : -first.shape[1]]], axis=1)

    def following(rows: tf.Tensor) -> tf.Tensor:
        return tf.pad(rows[:, first.shape[1] :], [(0, 0), (0, first.shape[1]), (0, 0)])

    def with_gradient(from_input: tf.Tensor, bias: tf.Tensor, kernel: tf.Tensor) -> Any:
        fixed = [tf.stop_gradient(each) for each in (from_input, bias, kernel)]
        after = scan(lambda h, on, x, b: step(h * on, x, b, fixed[2]), first, goes_on, *fixed[:2])

        def backwards(direct: tf.Tensor) -> list[tf.Tensor]:
            def total(
                later: tf.Tensor, own: tf.Tensor, on: tf.Tensor, *next_inputs: tf.Tensor
            ) -> tf.Tensor:
                return own + on * gradients([*next_inputs, fixed[2]], later)[0]

            rows = direct, following(goes_on), after, *map(following, fixed[:2])
            totals = scan(total, tf.zeros_like(first), *rows, reverse=True)
            return gradients([before(after), *fixed], totals)[1:]

        return after, backwards

    after = tf.custom_gradient(with_gradient)(*inputs)
    return before(after), after


def apply(layers: Layers, x: tf.Tensor, history: History) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the memory before each row, and after it."""
    from_input, weights = layers.dense(x), next(layers.weights)
    # A bias for each row, whose gradient is that of the pre-activation inside the loop.
    bias = tf.broadcast_to(weights[..., -1:, :], from_input.shape)
    inputs = from_input, bias, weights[..., :-1, :]
    if tf.is_tensor(history.age):
        before, after = over_sequences(history, *inputs)
    else:
        before, after = history.memory, step(history.memory, *inputs)
    layers.traces.append(Trace(before, bias))
    return before, after
