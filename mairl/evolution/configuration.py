"""From what the user typed, or a run stored, to a search with every option resolved."""

from collections.abc import Mapping
from typing import Any

from mairl.config.networks import network_name
from mairl.config.parts import Among
from mairl.config.resolution import parse_options, refuse_ineffective, resolve
from mairl.environments.spec import EnvId
from mairl.evolution.emitters.es import RestartingStrategy
from mairl.evolution.emitters.ga import GeneticAlgorithm
from mairl.evolution.emitters.gasm import SafeGeneticAlgorithm
from mairl.evolution.grid_search import GridSearch, emitter_for
from mairl.evolution.search import Fitness, Scoring, Search
from mairl.storage import migrations

SEARCHES = Among(Search, GeneticAlgorithm, SafeGeneticAlgorithm, RestartingStrategy, GridSearch)


def configure_search(
    root: Scoring,
    preset: str | None,
    env: EnvId,
    options: Mapping[str, Any],
    fitness: Fitness,
    agents: tuple[int, ...],
    init: Mapping[str, Any] | None,
) -> Any:
    """Return the search, checked. `init` has the options that the policy of --init settles."""
    if root.has_grid:
        usual = "iso-line" if preset == "paper" else "aria" if init and not env.external else "es"
        options = {**options, "emitter": emitter_for(options, usual)}
    tree, _, given = parse_options(root, options, [SEARCHES])
    network = network_name(env, preset, given.pop("network", tree.network), init)
    settled = dict(init or {}) | {"network": network}
    inputs = {"env": env, "preset": preset, "fitness": fitness, "agents": agents, "init": init}
    tree = tree.bind(inputs)
    search, changed = resolve(tree, given, tree.hooks("task_defaults"), preset, settled)
    search = search.bind({"changed": tuple(changed)})
    for ineffective in search.hooks("ineffective"):
        refuse_ineffective(ineffective, changed)
    search.hooks("check")
    return search


def stored_search(header: Mapping[str, Any], env: EnvId) -> Search:
    """Return the search of a run. It is the inverse of `Search.to_json`."""
    root = SEARCHES.stored("--algo", header["algo"])
    tree, _, values = parse_options(root, header["settings"], (), is_stored=True)
    inputs = {name: header[name] for name in ("preset", "fitness")}
    inputs |= {"env": env, "agents": tuple(map(env.spec.agent_index, header["agents"]))}
    inputs |= {"changed": tuple(header.get("changed", ()))}
    return tree.bind(inputs, **migrations.lacking_settings(header) | values)
