"""The interquartile mean over a sweep's tasks, and partners in a sweep file."""

import shutil
from importlib.resources import files
from pathlib import Path

import pytest

import mairl
from mairl.storage import archives, runs
from mairl.sweeps.aggregate import interquartile_mean, write_aggregate
from mairl.sweeps.grids import read_cases
from mairl.sweeps.jobs import make_jobs


def comparison(name, **scores):
    rows = [
        {"method": method, "algo": method, "seed": seed, "score": score}
        for method, each in scores.items()
        for seed, score in enumerate(each)
    ]
    Path(name).mkdir()
    runs.write_json(Path(name, "comparison.json"), archives.stamp("comparison") | {"returns": rows})
    return Path(name)


def test_the_mean_is_of_the_middle_half_and_seeds_are_resampled_within_their_task():
    assert interquartile_mean([[-100, 1, 2, 3], [4, 5, 6, 100]])[0] == 3.5
    assert interquartile_mean([[0, 0], [1, 1]]) == (0.5, 0.5, 0.5)
    assert interquartile_mean([[0, 1], [1]])[1:] == (None, None)
    mean, low, high = interquartile_mean([[0, 0.2, 0.4], [0.6, 0.8, 1]])
    assert 0.3 <= low < mean < high <= 0.7


def test_only_methods_with_a_score_in_every_task_are_aggregated():
    tasks = [
        comparison("a", gail=[0.8, 1.0], bc=[0.5], random=[0.0]),
        comparison("b", gail=[0.6, 0.9], random=[0.0]),
        comparison("c", gail=[None]),
    ]
    [row], _ = write_aggregate(Path(), tasks)
    assert (row["method"], row["tasks"], row["runs"]) == ("gail", 2, 4)
    assert row["iqm"] == pytest.approx(0.85)
    text = Path("aggregate.md").read_text()
    assert "no score are left out: c." in text and "lack are left out: bc." in text
    assert write_aggregate(Path(), tasks[1:]) == ([], None)


def test_a_partner_is_found_beside_the_sweep_file_and_its_weights_identify_the_job():
    Path("study").mkdir()
    Path("study/grid.toml").write_text('[expert]\nenv = "simple_push"\nagent = {0 = "one.npz"}')

    def identity():
        [job] = make_jobs(read_cases(path := Path("study/grid.toml")), path)
        return job.identity

    shutil.copy(files("mairl.experts") / "simple_push-policy.npz", "study/one.npz")
    first = identity()
    with mairl.Population("simple_push") as population:
        population.save(population.start, "study/one.npz", force=True)
    assert identity()["agent"] != first["agent"]
