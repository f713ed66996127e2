"""The method table. The learner branches on these fields, never on a method's name."""

from collections.abc import Mapping
from typing import Literal, NamedTuple


class Method(NamedTuple):
    # "none" is cloning alone, "constant" is -1 a step, "log_d" comes from a discriminator.
    reward: Literal["env", "none", "constant", "log_d"]

    @property
    def imitates(self) -> bool:
        return self.reward != "env"

    @property
    def rolls_out(self) -> bool:
        return self.reward != "none"

    @property
    def adversarial(self) -> bool:
        return self.reward not in ("env", "none", "constant")


# Keyed by algo, then by discriminator type; the first type is the default.
METHODS: Mapping[str, Mapping[str | None, Method]] = {
    "mack": {None: Method("env")},
    "bc": {None: Method("none")},
    "constant": {None: Method("constant")},
    "gail": {"decentralized": Method("log_d")},
}


def algos(imitating: bool) -> list[str]:
    return [
        algo
        for algo, rows in METHODS.items()
        if all(row.imitates == imitating for row in rows.values())
    ]
