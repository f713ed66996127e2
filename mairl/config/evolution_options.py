"""Evolution's options: each one's meaning, range and the searches that it can affect."""

from dataclasses import dataclass, fields

from mairl.config.options import ALL, NETWORK_HELP, Option, Scope, option
from mairl.config.searches import NO_SEARCH, SEARCHES
from mairl.networks.table import MLP, parse_network
from mairl.utils.parsers import (
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    ROWS,
    WIDTHS,
    listed,
    one_of,
    parse_bool,
    whole,
)

SEARCHING = Scope(lambda search: search != NO_SEARCH, "it only scores the members that it is given")
LISTED = Scope(lambda search: False, "")  # a placeholder: see `search_option`
STEPS = whole(1, 10**7)


@dataclass(frozen=True)
class SearchSettings:
    """Every option of evolution. The values here are the defaults of ga in a compiled env."""

    seed: int = option(0, whole(0), ALL, "seed of every random draw")
    max_iter: int = option(200, whole(1), SEARCHING, "generations")
    pop_size: int = option(256, ROWS, ALL, "members of a generation")
    n_repeats: int = option(16, ROWS, ALL, "episodes per member, from the same starts for all")
    max_steps: int | None = option(None, STEPS, ALL, "end those episodes after this many steps")
    batch_size: int | None = option(
        None, STEPS, LISTED, "play more rounds of episodes, until a member has this many steps"
    )
    f_F: str = option("mean", one_of("mean", "max"), ALL, "fitness over episodes: mean or max")

    policy: str = option(
        "stochastic", one_of("stochastic", "deterministic"), ALL, "stochastic or deterministic"
    )
    network: str = option(MLP, parse_network, ALL, NETWORK_HELP)
    hidden: tuple[int, ...] = option((32,), WIDTHS, ALL, "the policy's hidden widths")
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

    iso_sigma: float = option(
        0.1, NON_NEGATIVE, LISTED, "size of the Gaussian noise added to a child"
    )
    line_sigma: float = option(
        0.3, NON_NEGATIVE, LISTED, "size of a child's step along the line between two elites"
    )
    bins: int = option(10, ROWS, LISTED, "bins of each descriptor that does not set its own")
    save_gif: bool = option(False, parse_bool, LISTED, "write GIFs of the three fittest elites")

    num_tests: int = option(250, ROWS, SEARCHING, "episodes in a test of the fittest member")
    test_steps: int | None = option(
        None, STEPS, SEARCHING, "end a test's episodes after this many steps"
    )
    test_interval: int = option(10, whole(1), SEARCHING, "generations between tests")
    log_interval: int = option(1, whole(1), SEARCHING, "generations between rows of metrics")
    top_paths: int = option(0, whole(0, 10**4), SEARCHING, "keep this many of the best episodes")
    debug: bool = option(False, parse_bool, SEARCHING, "write every member's fitness to log.txt")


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
