"""Whole searches, and the files that they write."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from conftest import FIXTURES, ORIGINAL_PICKLE, ROOT
from PIL import Image
from tiny import plan_evolve

import mairl
from mairl import MairlError, cli
from mairl.data.demos import keep_episodes
from mairl.evaluation.comparison import writer
from mairl.evolution import outputs
from mairl.evolution.configuration import SEARCHES, configure_search, stored_search
from mairl.evolution.emitters import gasm
from mairl.evolution.emitters.emitter import Emitter
from mairl.evolution.grid_search import EMITTERS
from mairl.evolution.scheduler import Scheduler
from mairl.evolution.search import Search
from mairl.policies import genomes
from mairl.policies.policy import blank_memory, distributions, own_outputs
from mairl.policies.stored import on_device, read_policy
from mairl.storage import archives, runs

ENV, SIMPLE = "simple_speaker_listener", "mpe2/simple_v3"
TINY = {"max_iter": 3, "pop_size": 8, "n_repeats": 2, "hidden": 4, "num_tests": 5}


class HillClimbing(Emitter, Search):
    reach = mairl.option(0.1, "size of a step")

    def ask(self, generation):
        noise = self.rng(generation).standard_normal([self.pop_size, len(self.start)])
        centre = self.start if self.fittest is None else self.fittest
        return np.float32(centre + self.reach * noise)

    def tell(self, generation, members, scores):
        self.fittest = members[scores.fitness.argmax()]
        return {"norm": float(np.linalg.norm(self.fittest))}

    def state(self):
        return {"fittest": self.fittest}

    def restore(self, checkpoint):
        self.fittest = checkpoint.arrays["search/fittest"]


def metrics(run):
    return [json.loads(line) for line in (run.path / runs.METRICS).read_text().splitlines()]


def divergence_by_hand(layout, parent, child, played):
    """Episode by episode and step by step, in float64, with no padding."""
    spec, total = layout.spec, 0.0
    policies = [on_device(layout.policy(each)) for each in (parent, child)]
    for first, last in zip(played.first_rows, played.last_rows, strict=True):
        memories = [blank_memory(policy, 1) for policy in policies]
        for row in range(first, last + 1):
            obs = tuple(np.stack(played.obs[g.agents])[:, row, None] for g in spec.groups)
            pairs = zip(policies, memories, strict=True)
            outputs, memories = zip(*(own_outputs(p, obs, m) for p, m in pairs), strict=True)
            for group, seen, old, new in zip(spec.groups, obs, *outputs, strict=True):
                old, new = np.float64(old), np.float64(new)
                if policies[0].is_deterministic:
                    total += np.square(np.tanh(old) - np.tanh(new)).sum()
                elif group.action.choices:
                    p, q = (x - np.log(np.exp(x).sum(-1, keepdims=True)) for x in (old, new))
                    total += (np.exp(p) * (p - q)).sum()
                else:
                    [p], [q] = (distributions(spec, policies[0], (seen,), o) for o in outputs)
                    total += float(np.sum(p.kl(q)))
    return total / played.steps


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (ENV, {}),
        (ENV, {"recurrent": True}),
        (SIMPLE, {"env_arg": {"continuous_actions": True}}),
        (SIMPLE, {"env_arg": {"continuous_actions": True}, "policy": "deterministic"}),
    ],
)
def test_every_gasm_child_rebuilt_from_its_chain_is_within_the_bound(env, options, monkeypatch):
    told, tell = [], gasm.SafeGeneticAlgorithm.tell

    def spy(self, generation, parents, scores):
        before = list(self.chains)
        found = tell(self, generation, parents, scores)
        told.append((before, self.waves[0].played, list(self.chains), self.members.copy()))
        return found

    monkeypatch.setattr(gasm.SafeGeneticAlgorithm, "tell", spy)
    options = TINY | options | {"max_iter": 2, "max_steps": 6, "step_size": 0.05}
    run = mairl.evolve(env, algo="gasm", **options)
    archive = runs.read_newest(run.path)
    layout = genomes.stored_layout(archive)
    assert genomes.stored_chains(archive) == told[-1][2]
    found = []
    for before, played, chains, weights in told:
        assert chains[0] in before
        for chain, kept in zip(chains[1:], weights[1:], strict=True):
            parent, child = genomes.rebuild_members(layout.base, [chain[:-1], chain])
            np.testing.assert_array_equal(child, kept)
            own = keep_episodes(played, np.arange(16) // 2 == before.index(chain[:-1]))
            found.append(divergence_by_hand(layout, parent, child, own))
    assert np.median(found) > 0.025 and max(found) <= 0.05 * (1 + 1e-4)


def test_ga_improves():
    sizes = {"max_iter": 20, "pop_size": 64, "n_repeats": 8, "hidden": 8, "step_size": 0.2}
    # With one test, the policy is the last generation's best, and not a lucky early member.
    run = mairl.evolve(SIMPLE, algo="ga", test_interval=20, num_tests=5, **sizes)
    assert run.evaluations["policy"].returns[0] > -20  # random play gets -40


def test_es_improves_and_its_linear_policy_keeps_its_scaling():
    run = mairl.evolve(SIMPLE, algo="es", hidden=0, max_iter=20, pop_size=64, num_tests=5)
    assert mairl.evaluate(run).returns == run.evaluations["policy"].returns
    assert run.evaluations["policy"].returns[0] > -15  # random play gets -40
    weights = read_policy(run).weights
    assert len(weights.actors[0].layers) == 1 and (weights.obs_std[0] != 1).all()
    assert mairl.resume(run, max_iter=21).evolution["generations"] == 21
    with pytest.raises(MairlError, match="keeps no members"):
        read_policy(f"{run.path}@3")
    clone = mairl.imitate(mairl.record(run, episodes=5), algo="bc", init=run, bc_iters=2)
    assert mairl.inspect(mairl.resume(clone, bc_iters=3))["updates"] == 3


def test_the_closing_map_is_what_the_elites_do_on_other_episodes():
    axes = {"descriptors": "final_x=-0.5:0.5,final_y=-0.5:0.5", "env_arg": {"max_cycles": 5}}
    options = TINY | axes | {"iso_sigma": 0.01, "max_iter": 20, "bins": 5}
    run = mairl.evolve(SIMPLE, algo="map-elites", final_evaluations=200, **options)
    # All members play almost at random, so every other cell was filled by luck.
    assert metrics(run)[-1]["cells"] > 1 == run.evolution["cells"] == mairl.inspect(run)["cells"]
    assert run.evolution["best_cell"] == [2, 2]
    fresh = mairl.evaluate(f"{run.path}@2,2").returns[0]
    assert run.evolution["qd_score"] == pytest.approx(fresh, rel=0.15)


@pytest.mark.parametrize(
    ("options", "emitter"),
    [
        ({}, "es"),
        ({"preset": "paper"}, "iso-line"),
        ({"line_sigma": 0.1}, "iso-line"),
        ({"init": "expert", "sigma": 0.1}, "aria"),
        ({"init": "expert", "num_emitters": 2}, "es"),
    ],
)
def test_the_options_choose_the_emitter(options, emitter):
    assert plan_evolve(ENV, algo="map-elites", **options).root.emitter.name == emitter


def test_aria_searches_the_last_layers_and_share_gives_the_first_agent_its_own():
    def planned(descriptors):
        how = {"algo": "map-elites", "init": "expert", "descriptors": descriptors}
        problem = plan_evolve("simple_spread", **how).setup
        archive, layout = problem.new_archive(1, None), problem.layout
        scheduler = Scheduler(problem.search, archive, start=layout.base, layout=layout)
        return layout, scheduler.ask(0)[0]

    assert planned("speed")[0].owners.tolist() == [0, 0, 0]
    layout, member = planned("speed,share")
    assert layout.owners.tolist() == [0, 1, 1]
    pairs = zip(*(layout.policy(x).actors[0].layers for x in (member, layout.base)), strict=True)
    assert [float(np.mean(new != old)) for new, old in pairs] == [0, 0, 1]


@pytest.mark.parametrize("width", [1e-3, 1e3])
def test_aria_heads_for_its_cell_whatever_the_units_of_fitness(width):
    how = {"emitter": "aria", "pop_size": 33, "sigma": 0.2}
    grid = mairl.MapElites(4, [(-4.5, 4.5)], bins=3, **how)
    for _ in range(160):
        members = grid.ask()
        grid.tell(members, -width * (members[:, 1:] ** 2).sum(axis=1), members[:, :1])
    assert grid.coverage == 1 and grid.fitness.min() > -0.1 * width


SETUPS = [("ga", None), ("gasm", None), ("es", None)]
SETUPS += [("map-elites", name) for name in (None, *EMITTERS.table)]


@pytest.mark.parametrize(("algo", "emitter"), SETUPS)
@pytest.mark.parametrize(
    ("env", "inputs"),
    [
        ("simple_spread", {}),
        ("simple_spread", {"init": "expert"}),
        ("simple_push", {"preset": "paper"}),
        (ENV, {"reward": FIXTURES / "v2/codail"}),
        (ENV, {"demos": ORIGINAL_PICKLE, "pop_size": 12}),
        ("gym/CartPole-v1", {"recurrent": True}),
        ("gym/Ant-v5", {}),
        ("gym/Ant-v5", {"env_arg": {"max_episode_steps": 100}}),
    ],
    ids=str,
)
def test_an_option_at_its_default_changes_nothing(algo, emitter, env, inputs):
    if algo == "es" and "preset" in inputs:
        inputs = {}  # it has none
    usual = plan_evolve(env, algo=algo, emitter=emitter, **inputs).root
    root, own = SEARCHES("--algo", algo), usual.settings
    given = {name: inputs[name] for name in inputs.keys() & own.keys()} | {"emitter": emitter}
    for options in (own, *({name: value} for name, value in own.items())):
        found = configure_search(
            root, usual.preset, usual.env, given | options, usual.fitness, usual.agents, usual.init
        )
        assert (found.settings, set(found.changed)) == (own, set(usual.changed)), options
    header = json.loads(json.dumps(archives.stamp("run") | usual.to_json()))
    assert stored_search(header, usual.env).settings == own


def test_the_closing_map_can_have_longer_episodes_than_the_search():
    options = TINY | {"max_steps": 1, "final_steps": 5, "env_arg": {"max_cycles": 5}}
    run = mairl.evolve(SIMPLE, algo="map-elites", **options)
    assert run.evolution["best_fitness"] < 3 * metrics(run)[-1]["best_fitness"] < 0


def test_a_limit_that_no_member_reaches_is_named():
    with pytest.raises(MairlError, match="no member reached a fitness of 5"):
        mairl.evolve(SIMPLE, algo="map-elites", min_fitness=5, env_arg={"max_cycles": 5}, **TINY)


def test_ants_paper_preset_has_the_published_settings():
    setup = plan_evolve("gym/Ant-v5", algo="map-elites", preset="paper").setup
    assert (setup.layout.size, setup.search.generation_size, setup.search.depth) == (6824, 1024, 1)
    assert plan_evolve("gym/Ant-v5", algo="map-elites").setup.layout.size == 106 * 8


def test_a_search_is_one_class():
    options = TINY | {"algo": HillClimbing, "reach": 0.5, "env_arg": {"max_cycles": 5}}
    whole = mairl.evolve(SIMPLE, **options)
    mairl.evolve(SIMPLE, out="parts", **options | {"max_iter": 2})
    resumed = mairl.resume("parts", max_iter=3)
    assert metrics(resumed)[-1]["norm"] == metrics(whole)[-1]["norm"] > 0
    with pytest.raises(MairlError, match=r"cannot affect .*HillClimbing: it is for ga"):
        mairl.evolve(ENV, algo=HillClimbing, keep_best=2)


def test_a_mutation_that_is_never_safe_is_not_applied(monkeypatch):
    monkeypatch.setattr(
        gasm.SafeGeneticAlgorithm, "measure", lambda *a: np.full(len(a[-1]), np.nan)
    )
    run = mairl.evolve(ENV, algo="gasm", max_steps=6, **TINY)
    assert {(row["rejections"], row["magnitude_max"]) for row in metrics(run)} == {(7, 0)}


@pytest.fixture(scope="module")
def grid_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("grid") / "run"
    options = TINY | {"iso_sigma": 1, "pop_size": 16, "save_gif": True, "top_paths": 3}
    return mairl.evolve("simple_spread", algo="map-elites", out=out, **options)


@pytest.mark.filterwarnings("ignore:the demonstrations never end early")
def test_the_files_of_a_map(grid_run):
    with np.load(grid_run.path / runs.LATTICES) as saved:
        names = ("params", "fitness", "occupancy")
        weights, fitness, occupied = (saved[f"{name}_lattice"] for name in names)
    assert (weights.dtype, fitness.dtype, occupied.dtype) == (np.float32, np.float32, np.int32)
    assert 3 <= occupied.sum() == grid_run.evolution["cells"] < len(occupied) == 100
    assert (np.isfinite(fitness) == occupied).all() and (weights.any(axis=1) == occupied).all()
    for name in (runs.OCCUPANCY, runs.SCORE):
        with Image.open(grid_run.path / name) as picture:
            assert picture.format == "PNG" and picture.width == picture.height
    best = [f"bin_{flat // 10}_{flat % 10}.gif" for flat in np.argsort(-fitness)[:3]]
    assert sorted(path.name for path in grid_run.path.glob("*.gif")) == sorted(best)
    with Image.open(grid_run.path / best[0]) as gif:
        assert (gif.format, gif.size, gif.info["loop"]) == ("GIF", (320, 240), 0)
    assert mairl.inspect(grid_run.path / runs.TOP_PATHS)["episodes"] == 3

    elite = read_policy(f"{grid_run.path}@{fitness.argmax() // 10},{fitness.argmax() % 10}")
    layers = [layer[0].ravel() for layer in elite.weights.actors[0].layers]
    np.testing.assert_array_equal(np.concatenate(layers), weights[fitness.argmax()])
    with pytest.raises(MairlError, match="The nearest elite is @"):
        read_policy(f"{grid_run.path}@{occupied.argmin() // 10},{occupied.argmin() % 10}")


def test_the_text_log_does_not_name_the_runs_folder(grid_run):
    text = (grid_run.path / runs.TEXT_LOG).read_text()
    assert "evolved and saved" in text and str(grid_run.path) not in text  # runs get moved


@pytest.mark.filterwarnings("ignore:the demonstrations never end early")
def test_an_evolved_policy_serves_as_any_other(grid_run, monkeypatch):
    for slow in ("write_video", "write_densities"):
        monkeypatch.setattr(writer, slow, lambda *_: "")
    assert mairl.evaluate(grid_run).returns == grid_run.evaluations["policy"].returns
    recorded = mairl.record(grid_run, episodes=5, out="a.npz")
    assert mairl.render(grid_run, episodes=1, size=64).frames > 1
    assert "map-elites" in str(mairl.compare(grid_run, demos=recorded, episodes=5))
    assert (
        mairl.imitate(recorded, algo="bc", init=grid_run, bc_iters=2, symmetries="none").steps == 0
    )


def test_likeness_needs_no_true_reward():
    def evolved(pay):
        def build():
            from envs import Walk
            from gymnasium.wrappers import TransformReward

            return TransformReward(Walk(), lambda reward: pay * reward)

        options = TINY | {"env_arg": {"max_episode_steps": 5}, "env_workers": 0}
        return read_policy(mairl.evolve(build, demos="a.npz", **options)).weights.actors[0].layers

    np.savez("a.npz", obs=np.random.default_rng(0).normal(size=(20, 2)), lengths=[5] * 4)
    np.testing.assert_equal(evolved(1), evolved(-1))


CHANGES = {
    "seed": 1,
    "max_iter": 4,
    "pop_size": 9,
    "n_repeats": 3,
    "max_steps": 2,
    "batch_size": 30,
    "f_F": "max",
    "policy": "deterministic",
    "network": "attention",
    "hidden": 5,
    "activation": "tanh",
    "recurrent": True,
    "normalize_obs": False,
    "truncation_size": 4,
    "keep_best": 2,
    "init_step": 1.0,
    "step_size": 0.5,
    "step_size_anneal": 0.5,
    "num_tests": 6,
    "test_steps": 2,
    "test_interval": 1,
    "log_interval": 2,
}
ES_CHANGES = {"sigma": 0.5, "learning_rate": 2, "weight_decay": 0.5, "patience": 1}
GRID_CHANGES = {"bins": 3, "num_emitters": 2, "emitter": "cma"}
GRID_CHANGES |= {"min_fitness": -12, "depth": 1, "reevaluations": 0}
ISO_CHANGES = {"iso_sigma": 0.5, "line_sigma": 2}


@pytest.mark.parametrize(
    ("search", "changes"),
    [
        pytest.param({"algo": "ga"}, CHANGES, marks=pytest.mark.slow),
        ({"algo": "es", "max_iter": 5}, ES_CHANGES),
        ({"algo": "map-elites", "final_evaluations": 2}, GRID_CHANGES),
        ({"algo": "map-elites", "emitter": "iso-line", "final_evaluations": 2}, ISO_CHANGES),
        (
            {"algo": "map-elites", "num_emitters": 1, "max_iter": 6, "bins": 3},
            {"archive_learning_rate": 0.9},
        ),
        ({"algo": "map-elites", "emitter": "aria", "max_iter": 10}, {"cell_iters": 1}),
    ],
)
def test_each_option_changes_the_result_and_one_seed_fixes_it(search, changes, monkeypatch):
    monkeypatch.setattr(outputs, "write_grid", lambda *_: None)

    def result(**options):
        options = TINY | {"env_arg": {"max_cycles": 5}} | search | options
        rows = metrics(mairl.evolve(SIMPLE, **options))
        return [row | {"seconds": 0} for row in rows]

    usual = result()
    assert result() == usual
    assert [name for name, value in changes.items() if result(**{name: value}) == usual] == []


def test_the_other_options_act(grid_run):
    others = SEARCHES.options.keys() - (CHANGES | ES_CHANGES | GRID_CHANGES | ISO_CHANGES).keys()
    elsewhere = {"save_gif", "top_paths", "final_evaluations", "final_steps", "cell_iters"}
    elsewhere |= {"absorbing_state", "archive_learning_rate", "last_layer"}
    assert others - elsewhere == {"identical", "debug"}
    start = np.arange(3 * (17 * 4 + 5 * 5)) / 1000
    options = TINY | {"identical": "f,f,f", "debug": True, "iso_sigma": 1e-6, "line_sigma": 0}
    run = mairl.evolve("simple_spread", algo="map-elites", init_params=start, **options)
    assert "generation 3: " in (run.path / runs.TEXT_LOG).read_text()
    first = read_policy(run).weights.actors[0].layers[0]
    np.testing.assert_allclose(first.ravel(), start[: first.size], atol=1e-4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("simple_spread --algo gsam", "unknown algo"),
        ("simple_spread --pop-size 4 --truncation-size 5", "must be in the order"),
        ("simple_spread --f-F median", "mean"),
        ("simple_spread --iso-sigma 1", "cannot affect ga"),
        ("simple_spread --algo map-elites --step-size 1", "cannot affect map-elites"),
        ("simple_spread --algo map-elites --descriptors feet", "Ant-v5"),
        ("simple_spread --algo map-elites --descriptors sped", "Did you mean 'speed'"),
        ("simple_spread --algo map-elites --descriptors obs_99=0:1", "obs_99"),
        ("simple_spread --algo map-elites --bins 100000", "GiB"),
        ("simple_spread --pop-size 1000000 --hidden 512,512", "GiB"),
        ("simple_spread --algo map-elites --emitter es --iso-sigma 1", "with --emitter es"),
        ("simple_spread --algo map-elites --sigma 1 --iso-sigma 1", "cannot act with --emitter"),
        ("simple_spread --algo map-elites --num-emitters 4 --pop-size 6", "must be above 8"),
        ("simple_spread --algo map-elites --iso-sigma 0", "all members would be the same"),
        ("simple_spread --algo es --emitter es", "cannot affect es"),
        ("simple_spread --hidden 0 --recurrent", "needs a hidden layer"),
        ("simple_spread --max-steps 51", "past the 50 steps"),
        ("simple_spread --init expert --hidden 8", "--init"),
        ("simple_spread --opponent random", "all agents evolve"),
        ("simple_push --agents 0,1", "both sides"),
        ("mpe2/simple_push_v3", "--opponent"),
    ],
)
def test_bad_input_is_refused_before_any_work(words, message, capsys):
    assert cli.main(["evolve", *words.split()]) == cli.BAD_INPUT
    assert message in capsys.readouterr().err and not list(Path().iterdir())


def test_the_manuals_examples_run():
    page = (ROOT / "docs/evolution.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(re.sub(r"range\(\d+\)", "range(2)", example.replace("max_iter=50", "max_iter=2")), {})
    assert mairl.inspect("best.npz")["env"] == ENV


@pytest.mark.slow
def test_gasm_learns():
    run = mairl.evolve(ENV, algo="gasm", max_iter=15, pop_size=64, seed=1)
    assert run.evaluations["policy"].returns[0] > run.evaluations["random"].returns[0] + 25


def test_demonstrations_set_the_ranges_that_the_user_leaves_out():
    def axes(descriptors, **given):
        start = plan_evolve("simple_spread", algo="map-elites", descriptors=descriptors, **given)
        return [(each.low, each.high) for each in start.setup.measures]

    (slow, fast), own = axes("speed,spacing=0:9", demos="simple_spread")
    assert 0.5 < slow < fast < 1.2 and own == (0, 9)
    assert axes("speed") == [(0, 2)]


def test_a_descriptor_may_count_on_real_episodes_and_a_start_keeps_its_sharing():
    heard = mairl.Descriptor(lambda e: np.flatnonzero(e.obs[1][:, -3:].max(1) == 1)[0], 0, 5)
    assert len(plan_evolve(ENV, algo="map-elites", descriptors=heard).setup.measures) == 1
    assert plan_evolve("simple_spread", init="expert").root.identical == (0, 1, 1)
