"""Navigation against JaxMARL's, and the expert's training against PPO over that."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tables import markdown

from benchmarks.timing import Remote, UnavailableError, compare_rates
from benchmarks.works import COPIES, NAVIGATION, compiled_steps, trainer
from mairl.environments.registry import PAPER_ENVS, resolve_env
from mairl.rollouts.runner import SEGMENT_STEPS

LENGTHS = SEGMENT_STEPS, 50  # steps in a call; the peer is timed with whichever it is faster at
PASSES = {"4 epochs of 4 minibatches, as in JaxMARL's IPPO": 4, "one step on the whole batch": 1}


class Peer(NamedTuple):
    versions: str
    work: Callable[..., Remote]  # from the kind of work and its options

    def fastest_stepping(self, seconds: float, **env: str) -> Remote:
        found = [self.work("stepping", copies=COPIES, length=each, **env) for each in LENGTHS]
        return max(found, key=lambda each: each.rate(seconds))


@contextmanager
def open_peer(script: str, variable: str, modules: str) -> Iterator[Peer]:
    """Yield a script that runs in the Python that an environment variable names, or in this one."""
    python = os.environ.get(variable, sys.executable)
    try:
        subprocess.run([python, "-c", f"import {modules}"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        raise UnavailableError(f"{modules}, in the Python that {variable} names") from None
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, "-P", str(Path(__file__).with_name(script))], **pipes) as peer:
        assert peer.stdin and peer.stdout
        ask, answers = peer.stdin, peer.stdout

        def remote(kind: str, **options: Any) -> Remote:
            def rate(seconds: float) -> float:
                print(json.dumps([kind, options, seconds]), file=ask, flush=True)
                return float(answers.readline())

            return Remote(rate)

        yield Peer(answers.readline().strip(), remote)


def open_jaxmarl() -> AbstractContextManager[Peer]:
    return open_peer("jax_peer.py", "JAXMARL_PYTHON", "jaxmarl, optax")


def measure(seconds: float, turns: int) -> str:
    with open_jaxmarl() as peer:
        fastest = peer.fastest_stepping(seconds)
        worlds = [
            [f"`{env.name}`", *compare_rates(compiled_steps(env), fastest, seconds, turns)]
            for env in (PAPER_ENVS[NAVIGATION], resolve_env("mpe2/simple_spread_v4", {}))
        ]
        expert, learners = trainer("mack"), []
        settings = expert.algorithm.settings
        sizes = {"copies": settings["num_envs"], "hidden": settings["hidden"]}
        sizes["length"] = settings["timesteps_per_batch"] // settings["num_envs"]
        for name, count in PASSES.items():
            ppo = peer.work("ppo", epochs=count, minibatches=count, **sizes)
            learners.append([name, *compare_rates(expert.work, ppo, seconds, turns)])
    columns = ["our steps per CPU-second", "the peer's", "ratio", "range"]
    return f"""The peer is {peer.versions}.

### Env steps at {COPIES:,} copies, against its `MPE_simple_spread_v3`

{markdown([["our env", *columns], *worlds])}
### `mairl expert simple_spread`, against PPO in JAX over that env

Both have the same hidden widths, a centralized critic, shared weights, and batches of
{settings["num_envs"]} copies by {sizes["length"]} steps. Ours takes one K-FAC step on each batch.

{markdown([["PPO's update", *columns], *learners])}"""
