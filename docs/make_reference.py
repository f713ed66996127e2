"""Write the part of reference.md that comes from the code: every option, and every default.

python docs/make_reference.py
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from inspect import unwrap
from pathlib import Path
from typing import Any

import mairl
from mairl import cli
from mairl.algorithms.configuration import choose_algorithm, configure
from mairl.algorithms.imitator import MANY_EPISODES
from mairl.api.options import options_of
from mairl.config.parts import Option
from mairl.config.resolution import ALIASES
from mairl.config.task import FEW_AGENTS, SHORT_EPISODE, Task
from mairl.environments.registry import resolve_env
from mairl.environments.symmetries import AUTO
from mairl.environments.tracks.spec import PARSERS, World
from mairl.evolution.configuration import SEARCHES, configure_search
from mairl.evolution.grid_search import EMITTERS
from mairl.utils.parsers import flag

PAGE = Path(__file__).with_name("reference.md")
MARKER = "<!-- python docs/make_reference.py writes the rest of this page. -->\n"
COMMON = 4  # commands that have an option, from which on it is listed only once
DEMO_STEPS = 10_000
NAVIGATION = "simple_spread"

Values = dict[str, Any]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(' '.join(c.split()) for c in line)} |\n" for line in lines)


def shown(value: Any) -> str:
    """As it is typed."""
    if value == ():
        return "0"
    return f"{value:g}" if isinstance(value, float) else cli.as_typed(value)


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


def option_table(options: Mapping[str, Option], columns: Mapping[str, Values]) -> str:
    rows = []
    for name, option in options.items():
        others = "".join(f"; also `{flag(a)}`" for a, same in ALIASES.items() if same == name)
        values = (shown(each[name]) if name in each else "" for each in columns.values())
        rows.append([f"`{flag(name)}`", *values, option.help + others])
    return table(["option", *columns, "meaning"], rows)


def differences(cases: Mapping[str, tuple[Values, Values]]) -> str:
    """Each case has its values, and those that it is compared with."""

    def changed(own: Values, usual: Values) -> str:
        names = (name for name in own if own[name] != usual.get(name, own[name]))
        return " ".join(f"{flag(name)} {shown(own[name])}" for name in names)

    return table(["case", "defaults"], [(k, f"`{changed(*v)}`") for k, v in cases.items()])


def values_of(part: Any) -> Values:
    """Return its settings. `identical` depends on the env's agents, so it is left to its help."""
    return {name: value for name, value in part.settings.items() if name != "identical"}


def configured(
    algo: str = "gail", env: str = NAVIGATION, args: Values | None = None, **given: Any
) -> mairl.Algorithm:
    inputs: Values = {"episodes": 10, "steps": DEMO_STEPS}
    inputs |= {name: given.pop(name) for name in ("reward", "episodes", "preset") if name in given}
    task = Task(resolve_env(env, args or {}), algo != "mack", **inputs)
    return configure(choose_algorithm(algo, task.imitates), task, given)


def training() -> str:
    def of(*positional: Any, **keywords: Any) -> Values:
        return values_of(configured(*positional, **keywords))

    def of_tracks(algo: str) -> Values:
        return values_of(unwrap(mairl.imitate)("plaza", algo=algo).setup)

    base, cart, crowd = configured(), "gym/CartPole-v1", {"N": FEW_AGENTS + 1}
    gail, expert, external, variety = of(), of("mack"), of(env=cart), of_tracks("variety")
    paper, ppo, aided = of(preset="paper"), of(learner="ppo"), of(preset="aided")
    game, td3 = of(env="overcooked/cramped_room"), of(env="gym/Pendulum-v1")
    own = {
        name: value
        for name, value in (variety | td3 | of("constant") | ppo).items()
        if name not in gail
    }
    seeing = base.for_task(replace(base.task, network="cnn"))
    images = {k: v for layer in seeing.hooks("task_defaults") for k, v in layer.items()}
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
        "no `--algo`, or `--preset aided`": (aided, gail),
        f"also [{MANY_EPISODES} episodes or more](methods.md#the-default-method)": (
            of(preset="aided", episodes=MANY_EPISODES),
            aided,
        ),
        "`--learner ppo`": (ppo, gail),
        "`airl`": (of("airl"), gail),
        "`zero-sum`": (of(env="simple_speaker_listener", disc_type="zero-sum"), gail),
        "`dagger`": (of("dagger"), gail),
        "no cloning": (of(bc_iters=0), gail),
        "a built-in competitive env": (of(env="simple_push"), gail),
        "[any env but a compiled particle env](methods.md#which-learner), with a `--grad-penalty` "
        f"for {DEMO_STEPS:,} transitions": (game, gail),
        "also an external one": (external, game),
        f"also a time limit of {SHORT_EPISODE} steps or less": (
            of(env=cart, args={"max_episode_steps": SHORT_EPISODE}),
            external,
        ),
        "an external env and no cloning": (of(env=cart, bc_iters=0), gail),
        "TD3, where it differs from another external env": (td3, external),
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
        f"`expert` in any other with a time limit above {SHORT_EPISODE} steps": (
            of("mack", "overcooked/cramped_room"),
            expert,
        ),
        "`expert --reward`": (of("mack", reward=base), expert),
    }
    return f"""
## Training options

[Methods](methods.md) and [The learner](learner.md) explain them. The columns are the defaults in
navigation, of `imitate --algo gail` (or the first method that has the option), of `expert`, and of
`imitate --preset paper`; "none" means that the option is left out.
With no `--identical`, an imitator's agents share their weights if a
[symmetry](methods.md#symmetries) in use exchanges them, and an expert's if they have one role.

{option_table(options_of("imitate"), columns)}
## Training defaults by case

A row has what differs from those columns, and one that starts with "also" from the row before it.
`run.json` has all of a run's values.

{differences(cases)}"""


def searching() -> str:
    def of(
        algo: str = "ga", env: str = NAVIGATION, preset: Any = None, init: Any = None, **given: Any
    ) -> Values:
        root, where = SEARCHES("--algo", algo), resolve_env(env, {})
        return values_of(configure_search(root, preset, where, given, "likeness", (0,), init))

    cart, ant = "gym/CartPole-v1", "gym/Ant-v5"
    grids = (of("map-elites", emitter=name) for name in EMITTERS.table)
    grid = {name: value for each in grids for name, value in each.items()}
    usual = {"ga": of(), "es": of("es"), "map-elites": grid | of("map-elites")}
    columns = {f"`{algo}`": values | {"network": AUTO} for algo, values in usual.items()}
    cases = {"`gasm`, where it differs from `ga`": (of("gasm"), of())}
    for algo, values in usual.items():
        cases |= {
            f"`{algo}` in an external env": (of(algo, cart), values),
            f"`{algo}` on Ant": (of(algo, ant), values),
            f"`{algo} --init`": (of(algo, init={"network": "mlp"}), values),
        }
    for algo, env in {"ga": NAVIGATION, "map-elites": ant}.items():
        for preset in SEARCHES.table[algo].presets:
            label = f"`{algo} --preset {preset}`" + ", against its row for Ant" * (env == ant)
            cases[label] = of(algo, env, preset), usual[algo] | of(algo, env)
    return f"""
## Search options

[Evolution](evolution.md) explains them. The columns are the defaults in a compiled env.

{option_table(options_of("evolve"), columns)}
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
