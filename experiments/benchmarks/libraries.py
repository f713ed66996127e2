"""JaxMARL's envs through our rollout against its own scan, and Overcooked against its peers."""

from tables import markdown

from benchmarks.peer import open_jaxmarl, open_peer
from benchmarks.timing import compare_rates
from benchmarks.works import COPIES, compiled_steps
from mairl.environments.registry import resolve_env

ENVS = {"MPE_simple_spread_v3": {}, "HeuristicEnemySMAX": {"map_name": "3m"}, "hanabi": {}}


def measure(seconds: float, turns: int) -> str:
    room, adapted = resolve_env("overcooked/cramped_room", {}), []
    authors = open_peer("overcooked_peer.py", "OVERCOOKED_PYTHON", "overcooked_ai_py")
    with open_jaxmarl() as jaxmarl, authors as python:
        for name, args in ENVS.items():
            ours = compiled_steps(resolve_env(f"jaxmarl/{name}", args))
            own = jaxmarl.fastest_stepping(seconds, name=name, **args)
            label = " ".join([f"`jaxmarl/{name}`", *args.values()])
            adapted.append([label, *compare_rates(ours, own, seconds, turns)])
        seen, unseen = (compiled_steps(room, observes=each) for each in (True, False))
        encodes, bare = (python.work("stepping", observes=each) for each in (True, False))
        pairs = {
            ("the authors'", "on both sides"): (seen, encodes),
            ("the authors'", "on neither side"): (unseen, bare),
            ("the authors'", "on our side alone"): (seen, bare),
            ("JaxMARL's", "on both sides"): (
                seen,
                jaxmarl.fastest_stepping(seconds, name="overcooked"),
            ),
        }
        kitchens = [[*k, *compare_rates(*v, seconds, turns)] for k, v in pairs.items()]
    columns = ["our steps per CPU-second", "the peer's", "ratio", "range"]
    return f"""The peers are {jaxmarl.versions}, and {python.versions}.

### JAX envs in our rollout, against `lax.scan` over their own `step`, at {COPIES:,} copies

Both keep each step's observations, masks and rewards. Ours also keeps the next observations.

{markdown([["env", *columns], *adapted])}
### `overcooked/cramped_room`, in as many copies

{markdown([["the peer's env", "observations", *columns], *kitchens])}"""
