"""How much of an update is matrix products, and how fast those go."""

import inspect
import math
import re
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf
from tables import markdown
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

from benchmarks.timing import rate, ratio_cells
from benchmarks.works import Trainer, trainer
from mairl.utils import graph

SIDE = 1024
KINDS = PRODUCTS, EIGEN, ROLLOUT, LEARNING = (
    "matrix products",
    "eigendecompositions",
    "the rest of the rollout",
    "the rest of learning",
)


def forward(mlp: Sequence[tf.Tensor]) -> int:
    """Return the FLOPs of a forward pass on one row."""
    return 2 * sum(math.prod(layer.shape) for layer in mlp)


def with_gradient(mlp: Sequence[tf.Tensor]) -> int:
    """Return the FLOPs of both passes. No gradient is needed at the first layer's input."""
    return 2 * forward(mlp) + forward(mlp[1:])


def kfac(mlp: Sequence[tf.Tensor], rows: int) -> int:
    """Return the FLOPs of sampled gradients, their moments and the inputs', and a solve."""
    total = rows * (forward(mlp) + forward(mlp[1:]))
    for agents, inputs, outputs in (layer.shape for layer in mlp):
        total += 2 * agents * rows * (inputs**2 + outputs**2)
        total += 4 * agents * inputs * outputs * (inputs + outputs)
    return total


def useful_flops(gail: Trainer) -> int:
    """Return the FLOPs of the products that an update at the paper preset cannot do without."""
    settings, state = gail.algorithm.settings, gail.state
    critics = (each.network for each in state["learner"].critics)
    networks = *state["policy"].actors, *critics, *state["adversary"].weights.mlps
    actor, critic, evaluator = (each.layers for each in networks)
    per_step = forward(actor) + forward(evaluator) + with_gradient(actor) + with_gradient(critic)
    return (
        settings["timesteps_per_batch"] * per_step
        + 2 * settings["disc_batch"] * with_gradient(evaluator)
        + sum(kfac(each, settings["fisher_rows"]) for each in (actor, critic))
    )


def flop_cells(gail: Trainer, seconds: float, turns: int) -> list[str]:
    square, product = tf.random.normal([SIDE, SIDE]), graph.compiled(tf.matmul)

    def bare() -> int:
        product(square, square).numpy()
        return 2 * SIDE**3

    bare()
    per_step = useful_flops(gail) / gail.updater.phase.steps
    rates = [(per_step * rate(gail.work, seconds), rate(bare, seconds)) for _ in range(turns)]
    return ratio_cells([(ours / 1e9, theirs / 1e9) for ours, theirs in rates])


def optimised_hlo(ours: Trainer) -> str:
    """Return the program of the updates. On a CPU, they are the only part that XLA compiles."""
    updater = ours.updater
    updates = inspect.getclosurevars(updater.advance.python_function).nonlocals["updates"]
    inputs = ours.data, updater.options, tf.constant(updater.phase.total)
    lowering = updates.experimental_get_compiler_ir(ours.state, inputs, tf.constant(updater.every))
    return lowering(stage="optimized_hlo")


def kernel_kinds(program: str) -> dict[str, str]:
    """Return each kernel's kind, by name. Loops and calls are left out: they hold other kernels."""
    kinds = {}
    with_dots = re.findall(r"^%?(\S+) \(.*\{\n(?:  .*\n)*?  .* dot\(", program, re.MULTILINE)
    for name, rest in re.findall(r"^\s+(?:ROOT )?%?(\S+) = (.*)$", program, re.MULTILINE):
        called = re.search(r"calls=%?([\w.-]+)", rest)
        if " dot(" in rest or (called and called[1] in with_dots):
            kinds[name] = PRODUCTS
        elif not re.search(r" (while|call)\(", rest):
            kinds[name] = ROLLOUT if re.search(r'["/]rollout/', rest) else LEARNING
    return kinds


def share_cells(ours: Trainer) -> list[str]:
    kinds, spent = kernel_kinds(optimised_hlo(ours)), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            ours.work()
        trace = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            name = plane.event_metadata[event.metadata_id].name
            if kind := EIGEN if "SelfAdjointEig" in name else kinds.get(name):
                spent[kind] += event.duration_ps
    started, updates = time.process_time(), ours.work() / ours.updater.phase.steps
    took = 1000 * (time.process_time() - started) / updates
    return [f"{took:.1f}", *(f"{spent[kind] / spent.total():.0%}" for kind in KINDS)]


def measure(seconds: float, turns: int) -> str:
    paper = trainer("gail", preset="paper")
    flops = [["useful GFLOP per CPU-second", "a bare product's", "ratio", "range"]]
    flops.append(flop_cells(paper, seconds, turns))
    cases = {"`expert`": trainer("mack"), "no `--algo`": trainer(None)}
    cases |= {"`--algo gail`": trainer("gail"), "`--algo gail --preset paper`": paper}
    shares = [[name, *share_cells(each)] for name, each in cases.items()]
    return f"""
### GAIL's update at the papers' sizes, against a compiled product of {SIDE:,} x {SIDE:,} matrices

Useful FLOPs are those of the networks' passes and K-FAC's products. The time is the whole update's.

{markdown(flops)}
### Where an update's time goes on navigation

Shares of the time in kernels, from TensorFlow's profiler.

{markdown([["case", "ms an update", *KINDS], *shares])}"""
