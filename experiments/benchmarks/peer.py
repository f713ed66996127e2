"""Navigation against JaxMARL's, and the expert's training against PPO over that."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from tables import markdown

from benchmarks.timing import Remote, UnavailableError, compare_rates
from benchmarks.works import COPIES, NAVIGATION, compiled_steps, trainer
from mairl.environments.registry import PAPER_ENVS, resolve_env
from mairl.rollouts.runner import SEGMENT_STEPS

SCRIPT = Path(__file__).with_name("jax_peer.py")
LENGTHS = SEGMENT_STEPS, 50  # steps in a call; the peer is timed with whichever it is faster at
PASSES = {"4 epochs of 4 minibatches, as in JaxMARL's IPPO": 4, "one step on the whole batch": 1}


def jaxmarl_python() -> str:
    python = os.environ.get("JAXMARL_PYTHON", sys.executable)
    try:
        subprocess.run([python, "-c", "import jaxmarl, optax"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        raise UnavailableError(
            "JaxMARL and Optax, in the Python that JAXMARL_PYTHON names"
        ) from None
    return python


def measure(seconds: float, turns: int) -> str:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [jaxmarl_python(), "-P", str(SCRIPT)]
    with subprocess.Popen(command, **pipes) as peer:
        assert peer.stdin and peer.stdout
        ask, answers = peer.stdin, peer.stdout

        def remote(kind: str, **options: Any) -> Remote:
            def rate(seconds: float) -> float:
                print(json.dumps([kind, options, seconds]), file=ask, flush=True)
                return float(answers.readline())

            return Remote(rate)

        versions = answers.readline().strip()
        steppers = [remote("stepping", copies=COPIES, length=length) for length in LENGTHS]
        fastest = max(steppers, key=lambda each: each.rate(seconds))
        worlds = [
            [f"`{env.name}`", *compare_rates(compiled_steps(env), fastest, seconds, turns)]
            for env in (PAPER_ENVS[NAVIGATION], resolve_env("mpe2/simple_spread_v4", {}))
        ]
        expert, learners = trainer("mack"), []
        settings = expert.algorithm.settings
        sizes = {"copies": settings["num_envs"], "hidden": settings["hidden"]}
        sizes["length"] = settings["timesteps_per_batch"] // settings["num_envs"]
        for name, count in PASSES.items():
            ppo = remote("ppo", epochs=count, minibatches=count, **sizes)
            learners.append([name, *compare_rates(expert.work, ppo, seconds, turns)])
    columns = ["our steps per CPU-second", "the peer's", "ratio", "range"]
    return f"""The peer is {versions}.

### Env steps at {COPIES:,} copies, against its `MPE_simple_spread_v3`

{markdown([["our env", *columns], *worlds])}
### `mairl expert simple_spread`, against PPO in JAX over that env

Both have the same hidden widths, a centralized critic, shared weights, and batches of
{settings["num_envs"]} copies by {sizes["length"]} steps. Ours takes one K-FAC step on each batch.

{markdown([["PPO's update", *columns], *learners])}"""
