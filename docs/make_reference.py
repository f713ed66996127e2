"""Write the part of reference.md that comes from the code: every option, and every default.

python docs/make_reference.py
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mairl
from mairl import cli
from mairl.api.training import plan_imitate
from mairl.config.evolution import configure_evolution, default_settings
from mairl.config.evolution_options import SEARCH_ALIASES, SEARCH_OPTIONS
from mairl.config.options import ALIASES, OPTIONS, Option
from mairl.config.presets import FEW_AGENTS, MANY_EPISODES, SHORT_EPISODE, defaults
from mairl.config.searches import SEARCHES
from mairl.config.training import Config
from mairl.config.validation import configure
from mairl.environments.registry import resolve_env
from mairl.environments.symmetries import AUTO
from mairl.environments.tracks.spec import PARSERS, World
from mairl.utils.parsers import flag

PAGE = Path(__file__).with_name("reference.md")
MARKER = "<!-- python docs/make_reference.py writes the rest of this page. -->\n"
COMMON = 4  # commands that have an option, from which on it is listed only once
NAVIGATION = "simple_spread"

Values = dict[str, Any]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(' '.join(c.split()) for c in line)} |\n" for line in lines)


def shown(value: Any) -> str:
    """As it is typed."""
    if value == ():
        return "0"
    return f"{value:g}" if isinstance(value, float) else cli.shown(value)


def commands() -> str:
    helps = {
        command: [(name, each["help"]) for name, each in cli.parameter_arguments(command).items()]
        for command in cli.COMMANDS
    }
    counts, text = Counter(each for own in helps.values() for each in own), ""
    common = [each for each, count in counts.items() if count >= COMMON]
    for command, own in helps.items():
        summary = (cli.COMMANDS[command].__doc__ or "").partition("\n")[0]
        rows = [
            (f"`{name if name.startswith('-') else name.upper()}`", help)
            for name, help in own
            if (name, help) not in common
        ]
        rest = ", ".join(f"`{name}`" for name, help in own if (name, help) in common)
        text += f"\n### mairl {command}\n\n{summary}\n\n"
        text += table(["argument", "meaning"], rows) + "\n" if rows else ""
        text += f"Common options: {rest}.\n"
        if cli.option_arguments(command):
            kind, algos = (
                "search" if command == "evolve" else "training",
                cli.parameter_arguments(command)["--algo"]["metavar"],
            )
            text += f"It also takes the [{kind} options](#{kind}-options). `--algo` is one of "
            text += f"{algos.replace('|', ', ')}.\n"
    listed = table(["option", "meaning"], [(f"`{name}`", help) for name, help in common])
    return f"\n## Commands\n{text}\n## Common options\n\n{listed}"


def option_table(
    options: Mapping[str, Option], aliases: Mapping[str, str], columns: Mapping[str, Values]
) -> str:
    rows = []
    for name, option in options.items():
        others = "".join(f"; also `{flag(a)}`" for a, same in aliases.items() if same == name)
        values = (shown(each[name]) if name in each else "" for each in columns.values())
        rows.append([f"`{flag(name)}`", *values, option.help + others])
    return table(["option", *columns, "meaning"], rows)


def differences(cases: Mapping[str, tuple[Values, Values]]) -> str:
    """Each case has its values, and those that it is compared with."""

    def changed(own: Values, usual: Values) -> str:
        names = (name for name in own if own[name] != usual.get(name, own[name]))
        return " ".join(f"{flag(name)} {shown(own[name])}" for name in names)

    return table(["case", "defaults"], [(k, f"`{changed(*v)}`") for k, v in cases.items()])


def values_of(config: Config) -> Values:
    """`identical` depends on the env's agents, so it is left to its own description."""
    settings = config.to_json()["settings"]
    return {name: settings[name] for name in OPTIONS if name in settings and name != "identical"}


def configured(
    algo: str | None = "gail", env: str = NAVIGATION, args: Values | None = None, **given: Any
) -> Config:
    where = given.pop("disc_type", None), given.pop("preset", None), resolve_env(env, args or {})
    inputs = {name: given.pop(name) for name in ("reward", "episodes") if name in given}
    return configure(algo != "mack", algo, *where, given, **inputs)


def training() -> str:
    def of(*positional: Any, **keywords: Any) -> Values:
        return values_of(configured(*positional, **keywords))

    def of_tracks(algo: str) -> Values:
        config = plan_imitate("plaza", algo=algo).config
        assert isinstance(config, Config)
        return values_of(config)

    base, cart, crowd = configured(), "gym/CartPole-v1", {"N": FEW_AGENTS + 1}
    gail, expert, external, variety = of(), of("mack"), of(env=cart), of_tracks("variety")
    paper, own = of(preset="paper"), {name: variety[name] for name in variety.keys() - gail.keys()}
    images = defaults(base.method, None, base.env, network="cnn")
    columns = {
        "`imitate`": own
        | of("airl")
        | of("codail")
        | gail
        | {"network": AUTO, "traj_limitation": "all"},
        "`expert`": expert | {"network": AUTO},
        "`paper`": of("airl", preset="paper") | of("codail", preset="paper") | paper,
    }
    cases = {
        "no `--algo`, or `--preset aided`": (of(None), gail),
        f"also [{MANY_EPISODES} episodes or more](methods.md#the-default-method)": (
            of(None, episodes=MANY_EPISODES),
            of(None),
        ),
        "`airl`": (of("airl"), gail),
        "`zero-sum`": (of(env="simple_speaker_listener", disc_type="zero-sum"), gail),
        "`dagger`": (of("dagger"), gail),
        "no cloning": (of(bc_iters=0), gail),
        "a built-in competitive env": (of(env="simple_push"), gail),
        "an external env": (external, gail),
        f"also a time limit of {SHORT_EPISODE} steps or less": (
            of(env=cart, args={"max_episode_steps": SHORT_EPISODE}),
            external,
        ),
        "an external env and no cloning": (of(env=cart, bc_iters=0), gail),
        f"more than {FEW_AGENTS} agents": (of(args=crowd), gail),
        "attention": (of(network="attention"), gail),
        f"also more than {FEW_AGENTS} agents, with a `--lr` in proportion to these {crowd['N']}": (
            of(args=crowd, network="attention"),
            of(network="attention"),
        ),
        "images": ({name: images.get(name, gail[name]) for name in gail}, gail),
        "memory": (of(recurrent=True), gail),
        "tracks, with `variety`": (variety, gail),
        "tracks, with `gail` or `airl`": (of_tracks("gail"), gail),
        "tracks, with `bc`": (of_tracks("bc"), gail),
        "`--preset gpu`": (of(preset="gpu"), gail),
        "`bc --preset paper`": (of("bc", preset="paper"), paper),
        "`expert --preset paper`": (of("mack", preset="paper"), paper),
        "`expert` in an external env": (of("mack", cart), expert),
        "`expert --reward`": (of("mack", reward=base), expert),
    }
    return f"""
## Training options

[Methods](methods.md) and [The learner](learner.md) explain them. The columns are the defaults in
navigation, of `imitate --algo gail` (or the first method that has the option), of `expert`, and of
`imitate --preset paper`; "none" means that the option is left out.
With no `--identical`, an imitator's agents share their weights if a
[symmetry](methods.md#symmetries) in use exchanges them, and an expert's if they have one role.

{option_table(OPTIONS, ALIASES, columns)}
## Training defaults by case

A row has what differs from those columns, and one that starts with "also" from the row before it.
`run.json` has all of a run's values.

{differences(cases)}"""


def searching() -> str:
    def of(
        algo: str = "ga", env: str = NAVIGATION, preset: Any = None, init: bool = False
    ) -> Values:
        where = resolve_env(env, {})
        config = configure_evolution(algo, preset, where, {}, "likeness", (0,), None)
        values = config.to_json()["settings"]
        if init:
            values = default_settings(config.search, preset, where, has_init=True)
        acting = (name for name, each in SEARCH_OPTIONS.items() if each.scope.covers(config.search))
        return {name: values[name] for name in acting if name in values and name != "identical"}

    cart, ant = "gym/CartPole-v1", "gym/Ant-v5"
    every = default_settings(SEARCHES["map-elites"], None, resolve_env(NAVIGATION, {}))
    grid = {name: every[name] for name in SEARCHES["map-elites"].options if name in every}
    usual = {"ga": of(), "es": of("es"), "map-elites": grid | of("map-elites")}
    columns = {f"`{algo}`": values | {"network": AUTO} for algo, values in usual.items()}
    cases = {"`gasm`, where it differs from `ga`": (of("gasm"), of())}
    for algo, values in usual.items():
        cases |= {
            f"`{algo}` in an external env": (of(algo, cart), values),
            f"`{algo}` on Ant": (of(algo, ant), values),
            f"`{algo} --init`": (of(algo, init=True), values | {"absorbing_state": False}),
        }
    for algo, env in {"ga": NAVIGATION, "map-elites": ant}.items():
        for preset in SEARCHES[algo].presets:
            label = f"`{algo} --preset {preset}`" + ", against its row for Ant" * (env == ant)
            cases[label] = of(algo, env, preset), usual[algo] | of(algo, env)
    return f"""
## Search options

[Evolution](evolution.md) explains them. The columns are the defaults in a compiled env.

{option_table(SEARCH_OPTIONS, SEARCH_ALIASES, columns)}
## Search defaults by case

{differences(cases)}"""


def env_options() -> str:
    names = [each["name"] for each in mairl.envs()]
    args = {f"`{name}`": resolve_env(name, {}).args for name in names}
    args["[tracks](tracks.md#the-env)"] = {name: getattr(World(), name) for name in PARSERS}
    rows = [(k, " ".join(f"`{n}={shown(x)}`" for n, x in v.items())) for k, v in args.items()]
    return f"""
## Env options

For `--env-arg`. The papers' envs also take [`damping`](worlds.md), and navigation `N`.

{table(["env", "defaults"], rows)}"""


def page() -> str:
    written, _, _ = PAGE.read_text(encoding="utf-8").partition(MARKER)
    return "".join([written, MARKER, commands(), training(), searching(), env_options()])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
