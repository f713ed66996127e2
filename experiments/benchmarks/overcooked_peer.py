"""The authors' Overcooked, in Python. It needs NumPy 1, so it runs in an environment of its own.

It answers as jax_peer.py does.
"""

import json
import random
import sys
import time
from importlib.metadata import version

from overcooked_ai_py.mdp.actions import Action
from overcooked_ai_py.mdp.overcooked_env import OvercookedEnv
from overcooked_ai_py.mdp.overcooked_mdp import OvercookedGridworld


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # it reports on its planner
    print(f"overcooked-ai {version('overcooked-ai')}", file=answers, flush=True)
    mdp = OvercookedGridworld.from_layout_name("cramped_room")
    env, rng = OvercookedEnv.from_mdp(mdp, horizon=400, info_level=0), random.Random(0)
    actions = [rng.choices(Action.ALL_ACTIONS, k=2) for _ in range(400)]
    env.step(actions[0])  # which computes its planner
    for line in sys.stdin:
        _, options, seconds = json.loads(line)
        started, steps = time.process_time(), 0
        while time.process_time() - started < seconds:
            env.reset(regen_mdp=False)
            for action in actions:
                state = env.step(action)[0]
                if options["observes"]:
                    env.lossless_state_encoding_mdp(state)
            steps += len(actions)
        print(steps / (time.process_time() - started), file=answers, flush=True)


if __name__ == "__main__":
    main()
