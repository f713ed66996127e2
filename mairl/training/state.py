"""The training state: made anew, saved in a checkpoint, and restored from one."""

from typing import Any

import numpy as np

from mairl.algorithms.algorithm import Algorithm
from mairl.algorithms.phases import COUNTERS, Data, State
from mairl.data.demos import Demos
from mairl.errors import MairlError
from mairl.policies.policy import with_styles
from mairl.policies.stored import StoredPolicy, as_trained, on_device
from mairl.rollouts import runner
from mairl.storage import archives
from mairl.utils import prng, tf
from mairl.utils.graph import restore


def first_state(
    algorithm: Algorithm, data: Data, demos: Demos | None, init: StoredPolicy | None = None
) -> State:
    """Return the untrained state. Its policy standardises by `demos`, `data` or random play."""
    obs, rng = None, np.random.default_rng(algorithm.seed)
    if algorithm.normalize_obs and init is None:
        if data.demos and not demos:
            obs = [each.numpy() for each in data.demos.obs]
        else:
            obs = runner.typical_obs(algorithm.task.env, demos, algorithm.seed)
    given = init and on_device(init)._replace(noise=(), frozen=(), substitutes=())
    state = {
        "policy": with_styles(algorithm.first_policy(rng, obs, given), algorithm.styles),
        "seed": prng.fold(prng.root_seed(algorithm.seed, prng.TRAINING), 0),
        "symmetries": tf.ones(len(algorithm.symmetry_names), tf.bool),  # those in use
    }
    state = tf.nest.map_structure(tf.convert_to_tensor, algorithm.init(state, data, rng))
    counters = [phase.counter for phase in algorithm.phases(state)]
    if not counters or len(set(counters)) < len(counters):
        raise MairlError(f"{algorithm.name} needs a phase or more, each with its own `counter`.")
    return state | dict.fromkeys((*COUNTERS, *counters), tf.constant(0))


def progress(algorithm: Algorithm, state: State) -> dict[str, Any]:
    """Return the updates and steps of the last phase so far, and whether it is complete."""
    done = int(state[(last := algorithm.phases(state)[-1]).counter])
    return {"updates": done, "steps": done * last.steps, "complete": done == last.total}


def resume_state(algorithm: Algorithm, fresh: State, checkpoint: archives.Archive) -> State:
    own = {name: fresh[name] for name in algorithm.unsaved_entries()}
    with archives.fields_of(checkpoint.path):
        if checkpoint.header["settings"].get("bc_iters") != algorithm.settings.get("bc_iters"):
            own["bc_total"] = fresh["bc_total"]  # the user's new length overrules early stopping
        saved = {name: each for name, each in fresh.items() if name not in own}
        return restore(saved, as_trained(checkpoint).arrays) | own
