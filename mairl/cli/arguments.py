"""The command line's grammar. Values stay text here: the verbs parse and check them."""

import argparse
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NoReturn

from mairl import api, sweeps
from mairl.config.evolution_options import SEARCH_ALIASES, SEARCH_OPTIONS, SearchSettings
from mairl.config.methods import METHODS, SEARCHES, algos
from mairl.config.options import ALIASES, OPTIONS, Option, Settings
from mairl.config.presets import AIDED, AIDED_SETTINGS, GPU, defaults
from mairl.errors import MairlError, unknown
from mairl.utils.parsers import BOOLEANS, flag, parse_bool
from mairl.version import __version__

POLICY = "a run folder, a checkpoint (the original code's too), 'expert' or 'random'"
DEMOS = "demonstrations, as a .pkl, .npz or .csv file or a built-in env's name"
SWITCH = "true|false"
WORLD = "an env from mairl envs, gym/ID, or module:factory"
DISC_TYPES = (
    "decentralized (default): a network per agent, on its own observation, with its own action "
    "(gail), all actions (ncdail, codail) or none (airl). decentralized-all: the same on all "
    "observations, and gail then reads all actions too. For gail only, one network on all "
    "observations and actions: centralized has an output per agent; single has one output for "
    "all, and is what the MA-GAIL paper calls centralized; zero-sum gives two agents opposite "
    "rewards"
)
EVOLUTION = {
    "demos": ("DEMOS", f"make fitness the likeness to {DEMOS}; may be repeated"),
    "reward": ("RUN", "make fitness the return by this imitation run's learned reward"),
    "descriptors": (
        "LIST",
        "map-elites' axes, each NAME[=LOW:HIGH[:BINS]]: feet, speed, spacing, share, final_x, "
        "final_y, length, action, change, obs_K or module:function",
    ),
    "agents": ("LIST", "who evolves, by name, number or role (default: all, or the first side)"),
    "opponent": ("POLICY", "what the other agents play by (default: --init, or the expert)"),
    "init_params": ("FILE", "a .npy of the weights that map-elites starts around"),
    "env_options": ("KEY=VALUE", "another name for --env-arg"),
}
# What the original code's flags, and another command's, are called here.
ELSEWHERE = {"--logdir": "--out", "--expert-path": "the file as DEMOS", "--steps": "--max-iter"}


class Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **keywords)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e3 is a value

    def error(self, message: str) -> NoReturn:
        raise MairlError(f"{message}. See {self.prog} --help.")


def shown(value: object) -> str:
    return (",".join(map(str, value)) if isinstance(value, tuple) else str(value)).lower()


def add_env_options(parser: Parser, chooses_env: bool = True) -> None:
    if chooses_env:
        parser.add_argument("--env", help=f"{WORLD}; needed only where the input does not say")
    parser.add_argument(
        "--env-arg", action="append", metavar="KEY=VALUE", help="such as early_end=false"
    )


def add_machine_options(parser: Parser, has_workers: bool = True) -> None:
    parser.add_argument("--gpu-id", metavar="N", help="-1 for the CPU (default: a GPU if any)")
    if has_workers:
        help = "processes to step an env that is not compiled (default: 0; evolve, one per core)"
        parser.add_argument("--env-workers", metavar="N", help=help)


def add_output(parser: Parser, metavar: str, help: str) -> None:
    parser.add_argument("--out", metavar=metavar, help=help)
    parser.add_argument("--force", action="store_true", help="replace an existing output")


def add_run_options(
    parser: Parser, names: Iterable[str], default_algo: str, chooses_env: bool
) -> None:
    aided = f", with --preset {AIDED}" * (default_algo == "gail")
    parser.add_argument("--algo", help=f"{', '.join(names)} (default: {default_algo}{aided})")
    more = "; for map-elites also 'small', to try Ant" * (default_algo in SEARCHES)
    more += f"; '{AIDED}' for all that helps with few demonstrations" * bool(aided)
    more += f"; '{GPU}' for large batches" * (default_algo not in SEARCHES)
    more += f"; '{AIDED}-{GPU}' for both" * bool(aided)
    parser.add_argument("--preset", help=f"'paper' for the original settings{more}")
    add_output(parser, "RUN", "the run's folder (default: a new one under runs/)")
    parser.add_argument("--init", metavar="POLICY", help="start from this policy's weights")
    add_env_options(parser, chooses_env)
    add_machine_options(parser)


def add_setting(group: Any, name: str, option: Option, help: str) -> None:
    metavar = SWITCH if option.parse is parse_bool else "X"
    nargs = "?" if metavar == SWITCH else None
    group.add_argument(flag(name), metavar=metavar, nargs=nargs, help=help)


def add_aliases(group: Any, aliases: Mapping[str, str]) -> None:
    for alias, name in aliases.items():
        group.add_argument(flag(alias), metavar="X", help=f"another name for {flag(name)}")


def add_evolution_options(parser: Parser) -> None:
    add_run_options(parser, SEARCHES, "ga", chooses_env=False)
    for name, (metavar, help) in EVOLUTION.items():
        repeats = {"action": "append"} if name in ("demos", "env_options") else {}
        parser.add_argument(flag(name), metavar=metavar, help=help, **repeats)  # type: ignore[arg-type]
    group = parser.add_argument_group(
        "search options", "Defaults are ga's in a compiled env. One that cannot act is refused."
    )
    for name, option in SEARCH_OPTIONS.items():
        default = "like agents do" if name == "identical" else shown(getattr(SearchSettings, name))
        add_setting(group, name, option, f"{option.help} (default: {default})")
    add_aliases(group, SEARCH_ALIASES)


def add_training_options(parser: Parser, imitating: bool, default_algo: str) -> None:
    add_run_options(parser, names := algos(imitating), default_algo, chooses_env=imitating)
    group = parser.add_argument_group(
        "training options",
        f"Defaults are {default_algo}'s in a compiled env. One that cannot act is refused.",
    )
    values = asdict(Settings()) | defaults(next(iter(METHODS[default_algo].values())), None)
    for name, option in OPTIONS.items():
        applies = any(option.scope.covers(row) for each in names for row in METHODS[each].values())
        default = "like agents do" if name == "identical" and not imitating else shown(values[name])
        default += (
            f"; {AIDED} {shown(AIDED_SETTINGS[name])}"
            if imitating and name in AIDED_SETTINGS
            else ""
        )
        help = f"{option.help} (default: {default})"
        add_setting(group, name, option, help if applies else argparse.SUPPRESS)
    add_aliases(group, ALIASES)


def add_resume_options(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder of expert, imitate or evolve")
    for name, verb in {
        "steps": "expert or imitate",
        "max_iter": "evolve",
        "bc_iters": "bc",
    }.items():
        parser.add_argument(flag(name), metavar="N", help=f"a new total, for a run of {verb}")
    parser.add_argument("--env", help="the run's own env, if that is a module:factory")
    parser.add_argument("--descriptors", metavar="LIST", help="the run's own module:functions")
    add_machine_options(parser)


def add_sweep_options(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="a TOML file, in which a list is an axis")
    parser.add_argument("--out", metavar="DIR", help="(default: sweeps/ and the file's name)")
    parser.add_argument("--workers", metavar="N", help="local processes (default: one per core)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="your own, or its .json file")
    switches = {
        "--dashboard": "serve the local cluster's dashboard on 127.0.0.1",
        "--dry-run": "check the file and list its jobs, with how far each has come",
        "--force": "set aside runs whose settings have changed, and make them anew",
    }
    for name, help in switches.items():
        parser.add_argument(name, action="store_true", help=help)
    add_machine_options(parser, has_workers=False)


def build() -> tuple[Parser, dict[str, Parser]]:
    parser = Parser(prog="mairl", description="Multi-agent imitation learning.")
    parser.add_argument("--version", action="version", version=f"mairl {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(verb: Callable[..., Any]) -> Parser:
        summary = (verb.__doc__ or "").partition("\n")[0]
        added = commands.add_parser(verb.__name__, help=summary, description=summary)
        added.add_argument("--json", action="store_true", help="print one JSON object")
        return added

    command(api.envs)

    expert = command(api.expert)
    expert.add_argument("env", metavar="ENV", help=WORLD)
    add_training_options(expert, False, "mack")

    record = command(api.record)
    record.add_argument("policy", metavar="POLICY", help=POLICY)
    record.add_argument("--episodes", metavar="N", help="(default: 200)")
    add_output(record, "FILE", ".pkl for the original code's layout, or .npz")

    imitate = command(api.imitate)
    imitate.add_argument("demos", metavar="DEMOS", nargs="+", help=DEMOS)
    imitate.add_argument("--disc-type", metavar="TYPE", help=DISC_TYPES)
    imitate.add_argument(
        "--geometry", metavar="FILE", help="TOML with your own symmetries and vectors"
    )
    add_training_options(imitate, True, "gail")

    evolve = command(api.evolve)
    evolve.add_argument("env", metavar="ENV", help=WORLD)
    add_evolution_options(evolve)

    add_resume_options(command(api.resume))
    add_sweep_options(command(sweeps.sweep))

    evaluate = command(api.evaluate)
    evaluate.add_argument("policy", metavar="POLICY", help=POLICY)
    evaluate.add_argument(
        "--agent",
        action="append",
        metavar="AGENT=POLICY",
        help="give an agent, by name or number, another policy; may be repeated",
    )

    render = command(api.render)
    render.add_argument("policy", metavar="POLICY", nargs="+", help=f"{POLICY}; or {DEMOS}")
    render.add_argument("--episodes", metavar="N", help="(default: 5)")
    render.add_argument("--size", metavar="N", help="pixels on a panel's side (default: 700)")
    render.add_argument(
        "--frames-per-step", metavar="N", help="more is slower (default: 2; not compiled, 1)"
    )
    add_output(render, "FILE", ".mp4 or .gif (default: a new .mp4 here)")

    compare = command(api.compare)
    compare.add_argument("policy", metavar="POLICY", nargs="+", help=POLICY)
    compare.add_argument(
        "--demos", action="append", metavar="DEMOS", help=f"required: {DEMOS}; may be repeated"
    )
    compare.add_argument(
        "--features",
        metavar="COLUMNS",
        help="observation columns for the KL, such as 0,1 or listener_0:2",
    )
    compare.add_argument(
        "--held-out", action="store_true", help="use only episodes that no run was trained on"
    )
    compare.add_argument(
        "--demonstrator",
        metavar="POLICY",
        help="the policy that made DEMOS, for absolute positions and held-out episodes",
    )
    compare.add_argument("--kl-formula", metavar="NAME", help="normalized (default) or original")
    add_output(compare, "DIR", "a folder (default: a new one under reports/)")

    for measuring in (evaluate, compare):
        measuring.add_argument("--episodes", metavar="N", help="(default: 1000; not compiled, 100)")
        measuring.add_argument("--num-trajs", metavar="N", help="another name for --episodes")
    for acting in (record, evaluate, render):
        acting.add_argument("--det", action="store_true", help="take the likeliest actions")
    for playing in (record, evaluate, render, compare):
        playing.add_argument("--seed", metavar="N", help="(default: 0)")
        add_env_options(playing)
        add_machine_options(playing, playing is not render)

    inspect = command(api.inspect)
    inspect.add_argument("path", metavar="PATH", help="a file, a run or an env")
    add_env_options(inspect)
    for reading in (imitate, evolve, render, compare, inspect):
        reading.add_argument(
            "--episode-length", metavar="N", help="for a file that does not mark its episodes"
        )
    return parser, dict(commands.choices)


def hyphenated(word: str) -> str:
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if name.startswith("--") else word


def unknown_flag(name: str, flags: Collection[str]) -> MairlError:
    if name in ELSEWHERE and (ELSEWHERE[name] in flags or not ELSEWHERE[name].startswith("--")):
        return MairlError(f"unknown option {name!r}. Use {ELSEWHERE[name]}.")
    return unknown("option", name, flags)


def parse(words: Sequence[str]) -> dict[str, Any]:
    """The command, and only the options that were given."""
    parser, commands = build()
    words = [hyphenated(word) for word in words]
    # argparse would take a misspelt option's value for a positional, and complain of that.
    if words and words[0] in commands:
        flags = commands[words[0]]._option_string_actions
        for index in range(words.index("--") if "--" in words else len(words)):
            name = words[index].partition("=")[0]
            if name.startswith("--") and name not in flags:
                raise unknown_flag(name, flags)
            # Alone, a switch is true. It must not take the file that follows it for its value.
            is_switch = words[index] in flags and flags[name].metavar == SWITCH
            if is_switch and "".join(words[index + 1 : index + 2]).lower() not in BOOLEANS:
                words[index] += "=true"
    return vars(parser.parse_args(words))
