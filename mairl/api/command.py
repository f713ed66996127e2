"""What the public functions share: the help of their common options, written once."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

from mairl.data.reading import FORMATS, OF_TRACKS, READERS
from mairl.errors import Arguments, Result, checks_keywords

HELP = {
    "policy": 'A run, a checkpoint (the original code\'s too), "expert", "random", or your own: a '
    "module:factory, or an object with `act`.",
    "env": "A name from `mairl envs`, gym/ID, jaxmarl/NAME, gymnax/NAME or module:factory, where "
    "the input does not say.",
    "env_arg": "The env's options, as KEY=VALUE (or a dict, in Python), such as early_end=false.",
    "env_options": "Another name for `env_arg`.",
    "env_workers": "Processes that step an env that is not compiled, or 0 for this one (default: "
    "0, but in training one per core, where that is faster).",
    "init": 'A run, a checkpoint or "expert", whose weights to start from.',
    "agent": "Frozen partners for agents, by name or number: AGENT=POLICY (or a dict, in Python). "
    "The others learn. Of several for one agent, each episode draws one.",
    "reward_algo": "The module:Class of your own algorithm, if it learned the `reward`.",
    "network": "The module:factory of your own network, if a policy was trained with one.",
    "num_trajs": "Another name for `episodes`.",
    "det": "Take the likeliest actions instead of sampling.",
    "seed": "Seed of every random draw.",
    "out": "The run's folder (default: a new one under runs/).",
    "force": "Replace an existing output.",
    "gpu_id": "Which GPU, or -1 for the CPU (default: the first GPU, unless the env is external).",
    "reader": "The module:Class of your own `Reader`, for files in a format of your own.",
    "encoding": "The encoding of a text file that is not UTF-8, such as cp1252.",
    "episode_length": "Steps per episode, for a file that does not mark its episodes.",
    "axes": "The order of a file's leading axes, where two fit: such as episode,step,agent.",
    "action_type": '"continuous" or "discrete", where no env says and the numbers mislead.',
    "ends": 'How short episodes end, where no flag says: "terminated", "timed-out" (the env '
    'truncated them) or "truncated" (they are clips).',
    "other_dynamics": "Use demonstrations that do not replay in the env.",
    "format": f"For tracks, the layout, if it is not recognised: {', '.join(FORMATS)}.",
    **{name: each.help for name, each in READERS.options.items()},
    "map": "For tracks, files with the walkable area as WKT: one for all, or one for each, in "
    "order. In Python, also WKT or Shapely geometries.",
    "scene": "For tracks, which scene, if the file has several.",
    "observe": "For tracks, the steps that a prediction is given (default: the run's own, 8).",
    "predict": "For tracks, the steps that it predicts (default: the run's own, 12).",
    "samples": "For tracks, how many joint futures to draw and take the best of (default: 20).",
    "steps": "For tracks, how many to simulate of each file, or 0 (default: all, up to 1000).",
    "collision_distance": "For tracks, the distance below which two agents collide, in the tracks' "
    "units (default: what the first run measured).",
}
SWITCHES = "force", "other_dynamics"
# Options that several functions take among their ** keywords.
TRACK_FILES = "encoding", *OF_TRACKS
LAYOUT = "reader", "encoding", "episode_length", "axes"
DEMO_FILES = *LAYOUT, "ends", "other_dynamics"
PROTOCOL = "observe", "predict", "samples", "collision_distance", "steps"
RUN = "out", "force", "gpu_id"


def command(*shared: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Return a decorator that completes a signature and its docstring, and checks the keywords.

    `shared` are further keywords. Any other is refused, unless the docstring has "**options".
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        own, text = inspect.signature(function), inspect.getdoc(function) or ""
        named = [p for p in own.parameters.values() if p.kind != p.VAR_KEYWORD]
        for name in dict.fromkeys(shared):
            default = False if name in SWITCHES else None
            named.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
        rest = [own.parameters["options"]] if "**options:" in text else []
        vars(function)["__signature__"] = own.replace(parameters=named + rest)
        function.__doc__ = with_shared_help(text, [p.name for p in named])
        return checks_keywords(function)

    return decorate


def with_shared_help(text: str, names: list[str]) -> str:
    """Return a docstring whose "Args" describes these parameters in order, with HELP as needed."""
    before, title, rest = text.partition("Args:\n")
    args, gap, after = rest.partition("\n\n")
    own = {found[1]: found[0] for found in re.finditer(r"(?m)^    \**(\w+).*(\n {8}.*)*", args)}
    indents: dict[str, Any] = {"initial_indent": " " * 4, "subsequent_indent": " " * 8}
    shared = {k: textwrap.fill(f"{k}: {HELP[k]}", 96, **indents) for k in names if k in HELP}
    entries = dict.fromkeys(names, "") | shared | own
    return before + title + "\n".join(filter(None, entries.values())) + gap + after
