"""The option that chooses an optimizer."""

from typing import Any

from mairl.algorithms.optimizers.adam import Adam
from mairl.algorithms.optimizers.kfac import Kfac
from mairl.algorithms.optimizers.optimizer import Optimizer
from mairl.config.parts import Among, option
from mairl.errors import MairlError

OPTIMIZERS = Among(Optimizer, Kfac, Adam)


def optimizer(default: type[Optimizer]) -> Any:
    return option(default, "of the policy: kfac, adam or a module:Class", OPTIMIZERS)


def require_kfac(name: str, chosen: Optimizer) -> None:
    if not isinstance(chosen, Kfac):
        raise MairlError(f"{name} steps in K-FAC's trust region. Leave --optimizer out.")
