"""Evolution's options: each one's meaning, range and the searches that it can affect."""

import math
from dataclasses import dataclass, fields

from mairl.config.options import ALL, NETWORK_HELP, Option, Scope, option
from mairl.config.searches import EMITTERS, NO_SEARCH, SEARCHES
from mairl.networks.table import MLP, parse_network
from mairl.utils.parsers import (
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    ROWS,
    hidden_widths,
    listed,
    number,
    one_of,
    parse_bool,
    whole,
)

SEARCHING = Scope(lambda search: search != NO_SEARCH, "it only scores the members that it is given")
LISTED = Scope(lambda search: False, "")  # a placeholder: see `search_option`
STEPS = whole(1, 10**7)


@dataclass(frozen=True)
class SearchSettings:
    """Every option of evolution. The values here are the defaults of ga in a compiled env, and
    those of a stored run that is older than the option."""

    seed: int = option(0, whole(0), ALL, "seed of every random draw")
    max_iter: int = option(200, whole(1), SEARCHING, "generations")
    pop_size: int = option(256, ROWS, ALL, "members of a generation")
    n_repeats: int = option(16, ROWS, ALL, "episodes per member, from the same starts for all")
    max_steps: int | None = option(None, STEPS, ALL, "end those episodes after this many steps")
    batch_size: int | None = option(
        None, STEPS, LISTED, "play more rounds of episodes, until a member has this many steps"
    )
    f_F: str = option("mean", one_of("mean", "max"), ALL, "fitness over episodes: mean or max")

    absorbing_state: bool = option(
        False, parse_bool, ALL, "make likeness to --demos count when episodes terminate"
    )

    policy: str = option(
        "stochastic", one_of("stochastic", "deterministic"), ALL, "stochastic or deterministic"
    )
    network: str = option(MLP, parse_network, ALL, NETWORK_HELP)
    hidden: tuple[int, ...] = option(
        (32,), hidden_widths, ALL, "the policy's hidden widths, or 0 for a linear policy"
    )
    activation: str = option("relu", one_of("relu", "tanh"), ALL, "relu or tanh")
    recurrent: bool = option(False, parse_bool, ALL, "make the first hidden layer a GRU")
    identical: tuple[bool, ...] | None = option(
        None, listed(parse_bool), ALL, "per agent, whether it shares weights with the one before"
    )
    normalize_obs: bool = option(True, parse_bool, ALL, "standardise observations")

    truncation_size: int = option(16, ROWS, LISTED, "how many of the fittest become parents")
    keep_best: int = option(1, whole(0), LISTED, "how many of the fittest survive unchanged")
    init_step: float = option(0.3, POSITIVE, LISTED, "size of the first generation's weights")
    step_size: float = option(
        0.05, POSITIVE, LISTED, "size of a mutation; for gasm, the bound on its divergence"
    )
    step_size_anneal: float = option(
        1.0, FRACTION, LISTED, "factor by which the step size shrinks each generation"
    )

    sigma: float = option(0.2, POSITIVE, LISTED, "standard deviation of a strategy's samples")
    learning_rate: float = option(0.3, POSITIVE, LISTED, "Adam's step, in units of --sigma")
    weight_decay: float = option(
        0.0, number(0, 1), LISTED, "share by which a strategy's mean shrinks each generation"
    )
    patience: int = option(
        100, whole(0), LISTED, "start again after this many generations with no gain; 0: never"
    )

    emitter: str = option(
        "iso-line", one_of(*EMITTERS), LISTED, "how members are made: " + ", ".join(EMITTERS)
    )
    num_emitters: int = option(4, ROWS, LISTED, "evolution strategies that share the population")
    archive_learning_rate: float = option(
        0.1, number(0, 1), LISTED, "how soon a strategy leaves the cells that it has visited"
    )
    cell_iters: int = option(40, whole(1), LISTED, "generations until a target cell is given up")
    iso_sigma: float = option(
        0.1, NON_NEGATIVE, LISTED, "size of the Gaussian noise added to a child"
    )
    line_sigma: float = option(
        0.3, NON_NEGATIVE, LISTED, "size of a child's step along the line between two elites"
    )
    bins: int = option(10, ROWS, LISTED, "bins of each descriptor that does not set its own")
    min_fitness: float | None = option(None, number(), LISTED, "no member below it enters the grid")
    depth: int = option(1, whole(1, 64), LISTED, "members that a cell keeps while the search runs")
    reevaluations: float = option(
        0.0, number(0, 10), LISTED, "elites evaluated again each generation, as a share of its size"
    )
    final_evaluations: int = option(
        4, whole(2, 10**4), LISTED, "evaluations of each kept member for the closing map"
    )
    final_steps: int | None = option(
        None, STEPS, LISTED, "length of the closing map's episodes, if not that of --max-steps"
    )
    save_gif: bool = option(False, parse_bool, LISTED, "write GIFs of the three fittest elites")

    num_tests: int = option(250, ROWS, SEARCHING, "episodes in a test of the fittest member")
    test_steps: int | None = option(
        None, STEPS, SEARCHING, "end a test's episodes after this many steps"
    )
    test_interval: int = option(10, whole(1), SEARCHING, "generations between tests")
    log_interval: int = option(1, whole(1), SEARCHING, "generations between rows of metrics")
    top_paths: int = option(0, whole(0, 10**4), SEARCHING, "keep this many of the best episodes")
    debug: bool = option(False, parse_bool, SEARCHING, "write every member's fitness to log.txt")

    @property
    def reevaluated(self) -> int:
        """The most elites that a generation evaluates beside its `pop_size` members."""
        return math.ceil(self.reevaluations * self.pop_size)

    @property
    def generation_size(self) -> int:
        """With those elites, and the control that comes with them."""
        return self.pop_size + self.reevaluated + bool(self.reevaluations)


def search_option(name: str, declared: Option) -> Option:
    """An option marked LISTED acts on the searches whose rows of the table name it."""
    if declared.scope is not LISTED:
        return declared
    owners = " and ".join(algo for algo, search in SEARCHES.items() if name in search.options)
    return declared._replace(scope=Scope(lambda row: name in row.options, f"it is for {owners}"))


SEARCH_OPTIONS = {
    each.name: search_option(each.name, each.metadata["option"]) for each in fields(SearchSettings)
}
SEARCH_ALIASES = {"n_itr": "max_iter"}
