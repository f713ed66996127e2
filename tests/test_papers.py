"""The sweep files of the papers' studies, and the driver of results/."""

import re
from pathlib import Path

import imitation
import networks
import paper_preset
import pytest
import reward
import studies
from conftest import ROOT

import mairl
from mairl.sweeps.grids import read_cases
from mairl.sweeps.jobs import make_jobs

RUNS_A_SEED = {"codail": 10, "comparison": 28, "few-demos": 28, "no-early-end": 14}


def with_one_seed(study):
    text = (ROOT / f"experiments/papers/{study}.toml").read_text()
    return re.sub(r"seed = \[.*", "seed = 1", text)


@pytest.mark.filterwarnings("ignore::mairl.MairlWarning")
@pytest.mark.parametrize(("study", "count"), RUNS_A_SEED.items())
def test_one_setting_gives_a_study_the_papers_budget(study, count):
    (full := Path("full.toml")).write_text(with_one_seed(study).replace("# preset", "preset"))
    jobs = [job for job in make_jobs(read_cases(full), full) if job.command == "imitate"]
    assert len(jobs) == count
    assert {job.identity["steps"] for job in jobs if job.options["algo"] == "codail"} == {55e6}


def test_the_evolution_study_has_each_search():
    pytest.importorskip("mujoco")
    Path("a.toml").write_text(with_one_seed("evolution"))
    assert len(mairl.sweep("a.toml", dry_run=True).jobs) == 5


@pytest.mark.parametrize("page", [imitation, networks, paper_preset, reward])
def test_each_row_of_a_page_has_a_folder_of_its_own(page):
    for study in page.studies(Path()).values():
        assert len({studies.folder_of(Path(), case, 1) for case in study.cases}) == len(study.cases)


def test_a_table_lists_every_seed_and_measures_each_once():
    calls = []

    def measure(out, seed, factor):
        calls.append(seed)
        return {"x": seed * factor}

    cases = [
        studies.Case("a", measure, {"factor": 1}),
        studies.Case("b", measure, {"factor": 5}, True),
    ]
    first, again = (studies.table(Path(), studies.Study("", cases, "{}"), [1, 2]) for _ in "12")
    assert first == again and first.endswith("| a | 1; 2 |\n| b | 5 |\n") and calls == [1, 2, 1]
