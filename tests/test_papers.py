"""The sweep files behind results/."""

import re
import shutil
from importlib.resources import files
from pathlib import Path

import pytest
import reproduce
import tomli_w
from conftest import ROOT

import mairl
from mairl.sweeps.grids import read_cases
from mairl.sweeps.jobs import make_jobs

RUNS_A_SEED = {"codail": 10, "comparison": 28, "few-demos": 28, "no-early-end": 14}


@pytest.mark.parametrize(("study", "count"), RUNS_A_SEED.items())
def test_a_study_splits_into_its_envs_and_first_seeds(study, count):
    jobs = []
    for _, tables in reproduce.by_env(reproduce.STUDIES[study], seeds=1):
        Path("part.toml").write_text(tomli_w.dumps(tables))
        jobs += mairl.sweep("part.toml", dry_run=True).jobs
    assert sum(job["verb"] == "imitate" for job in jobs) == count


@pytest.mark.filterwarnings("ignore::mairl.MairlWarning")
@pytest.mark.parametrize("study", RUNS_A_SEED)
def test_one_setting_gives_the_papers_budget(study):
    text = reproduce.STUDIES[study].read_text().replace("# preset", "preset")
    (full := Path("full.toml")).write_text(re.sub(r"seed = \[.*", "seed = 1", text))
    jobs = [job for job in make_jobs(read_cases(full), full) if job.options.get("algo") == "codail"]
    assert {job.identity["steps"] for job in jobs} == {55_000_000}


def test_the_evolution_study_has_each_search():
    pytest.importorskip("mujoco")
    found = list(reproduce.by_env(reproduce.STUDIES["evolution"], seeds=2))
    Path("ant.toml").write_text(tomli_w.dumps(found[-1][1]))
    assert len(mairl.sweep("ant.toml", dry_run=True).jobs) == 2
    assert [tables["evolve"]["algo"] for _, tables in found] == [["ga", "gasm"]] * 2 + [
        "map-elites"
    ]


@pytest.mark.filterwarnings("ignore::mairl.MairlWarning")
@pytest.mark.parametrize(("name", "count"), [("scores", 72), ("scores-scripted", 9)])
def test_a_results_sweep_plans_every_run(name, count):
    """The shipped demonstrations stand in for the scripted ones."""
    sweeps = shutil.copytree(ROOT / "experiments/sweeps", Path("experiments/sweeps"))
    Path("runs/demos").mkdir(parents=True)
    for file in re.findall(r"runs/demos/([\w.-]+)", (sweeps / f"{name}.toml").read_text()):
        env = file.partition("-")[0]
        shutil.copy(files("mairl.experts") / f"{env}-demos.npz", f"runs/demos/{file}")
    assert len(mairl.sweep(sweeps / f"{name}.toml", dry_run=True).jobs) == count
