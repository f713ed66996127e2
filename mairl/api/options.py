"""The options that a command takes beyond its own parameters: those of its parts."""

from collections.abc import Iterable

from mairl.algorithms.configuration import EXPERTS, IMITATORS
from mairl.algorithms.optimizers.choice import OPTIMIZERS
from mairl.algorithms.reinforcement import LEARNERS
from mairl.config.parts import Option
from mairl.config.resolution import assemble
from mairl.evolution.configuration import SEARCHES
from mairl.utils.parsers import flag

ALGOS = {"expert": EXPERTS, "imitate": IMITATORS, "evolve": SEARCHES}
PARTS = {"algo": IMITATORS, "learner": LEARNERS, "optimizer": OPTIMIZERS}  # a user may write these


def options_of(command: str, given: Iterable[tuple[str, object]] = ()) -> dict[str, Option]:
    """Return the options of a command's parts, and import any module:Class among `given`."""
    found = ALGOS[command].options if command in ALGOS else {}
    for name, value in given if command in ("expert", "imitate") else ():
        if name in PARTS and isinstance(value, str) and ":" in value:
            tree, _ = assemble(PARTS[name](flag(name), value), {}, False)
            found |= {k: v._replace(default=tree.settings[k]) for k, v in tree.all_options.items()}
    return found
