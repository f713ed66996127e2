"""Sweeps on real Dask clusters."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from conftest import ORIGINAL_PICKLE, outcome, wait_for

import mairl
from mairl import MairlError, cli

SEARCH = "pop_size = 8\nn_repeats = 2\nhidden = 4\nnum_tests = 5\n"
CHAIN = f"""[record]
policy = "expert"
env = "simple_speaker_listener"
episodes = 6
[evolve]
seed = [1, 2]
max_iter = 3
{SEARCH}
[compare]
episodes = 5
"""


def written(text, name="grid.toml"):
    Path(name).write_text(text)
    return name


def states(*given, **options):
    return [job["state"] for job in mairl.sweep(*given, **options).jobs]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/[!.]*")}


def test_a_small_sweep_trains_and_compares_its_runs_once():
    text = f"[imitate]\ndemos = '{ORIGINAL_PICKLE}'\nalgo = 'bc'\nlr = [0.1, 0.2]\nbc_iters = 3\n"
    grid = written(text + "hidden = 4\nsymmetries = 'none'\n[compare]\nepisodes = 2")
    done = mairl.sweep(grid, out="out", workers=1)
    assert [(job["state"], job["error"]) for job in done.jobs] == [("done", None)] * 3
    described = [mairl.inspect(job["path"]) for job in done.jobs[:2]]
    assert [(each["settings"]["lr"], each["updates"]) for each in described] == [(0.1, 3), (0.2, 3)]
    report = Path("out/comparison/report.html").read_text()
    assert "lr=0.1" in report and "lr=0.2" in report
    before = stamps("out")
    assert mairl.sweep(grid, out="out").jobs == done.jobs and stamps("out") == before


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    done = mairl.sweep(written(CHAIN, folder / "grid.toml"), out=folder / "out", workers=2)
    assert not [each for each in sys.path if str(folder) in each]  # Dask's workers add theirs
    return done


@pytest.mark.slow
def test_a_remote_cluster_that_loses_a_worker_gives_the_same_tables(local, started, caplog):
    address = Path("scheduler.json").absolute()
    common = [
        "--host=127.0.0.1",
        f"--scheduler-file={address}",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
    ]
    scheduler = started("scheduler", "--port=0", *common, module="dask")
    wait_for(address.exists, scheduler)

    def start_worker(folder):
        Path(folder).mkdir()
        words = ["--nthreads=1", "--no-nanny", "--local-directory=.", *common]
        return started("worker", *words, module="dask", cwd=folder)

    def kill_and_replace(worker):
        wait_for(lambda: list(Path("first").glob("**/mairl-*")), worker)
        worker.kill()
        start_worker("second")

    with ThreadPoolExecutor() as pool, caplog.at_level("INFO", "mairl"):
        killed = pool.submit(kill_and_replace, start_worker("first"))
        remote = mairl.sweep(written(CHAIN), out="out", scheduler=str(address))
        killed.result()
    assert "It goes on from its last checkpoint" in caplog.text
    assert [job["state"] for job in remote.jobs] == ["done"] * 4
    tables = sorted(path.name for path in (local.path / "comparison").glob("*.csv"))
    assert len(tables) >= 2 and (remote.path / "comparison/report.html").exists()
    for name in tables:
        assert len({(each.path / "comparison" / name).read_text() for each in (local, remote)}) == 1
    assert not list(Path("second").glob("**/mairl-*"))


@pytest.mark.slow
def test_run_again_it_skips_what_is_done_and_notices_changes(local):
    before = stamps(shutil.copytree(local, "out"))
    assert states(written(CHAIN), out="out") == ["done"] * 4 and stamps("out") == before
    wider = written(CHAIN.replace("max_iter = 3", "max_iter = [3, 4]"))
    assert states(wider, out="out", dry_run=True) == ["done", "done", "new", "done", "new"]

    changed = written(CHAIN.replace("episodes = 6", "episodes = 7").replace("[1, 2]", "1"))
    with pytest.raises(MairlError, match=r"episodes was 6, and is 7\), as do 1 more.*--force"):
        mairl.sweep(changed, out="out")
    assert stamps("out") == before
    recording, run, _ = (
        Path(job["path"]) for job in mairl.sweep(changed, out="out", workers=1, force=True).jobs
    )
    assert mairl.inspect(run)["demos"]["episodes"] == 7
    assert mairl.inspect(Path("out/replaced", recording.name, "demos.npz"))["episodes"] == 6


@pytest.mark.slow
def test_a_chain_from_an_expert_to_a_report():
    small = "hidden = 4\n"
    text = f"[expert]\nenv = 'mpe2/simple_v3'\nsteps = 2000\n{small}[record]\nepisodes = 5\n"
    text += f"[imitate]\nalgo = 'bc'\nbc_iters = 3\n{small}[compare]\nepisodes = 5"
    done = mairl.sweep(written(text), workers=1)
    assert [(job["verb"], job["state"]) for job in done.jobs] == [
        (verb, "done") for verb in ("expert", "record", "imitate", "compare")
    ]
    again = mairl.record(done.jobs[0]["path"], episodes=5)
    assert mairl.inspect(Path(done.jobs[2]["path"], "demos.npz"))["returns"] == pytest.approx(
        mairl.inspect(again)["returns"]
    )


@pytest.mark.slow
def test_a_failed_run_is_listed_and_stops_no_other(capsys):
    text = f"[evolve]\nenv = 'envs:Walk'\nmax_iter = 2\n{SEARCH}env_arg.max_episode_steps = 5\n"
    text += "cases = [{env_arg = {fails = 'raises', after = 9}, max_iter = 99}, {seed = 1}]"
    assert cli.main(["sweep", written(text), "--workers=1", "--json"]) == cli.FAILED
    failed, done = json.loads(capsys.readouterr().out)["jobs"]
    assert "the motor burnt out" in failed["error"] and failed["path"] in failed["error"]
    assert (failed["state"], done["state"]) == ("failed", "done")


@pytest.mark.slow
def test_a_killed_job_and_a_killed_sweep_lose_nothing(started):
    options = {"max_iter": 800, "pop_size": 8, "n_repeats": 2, "hidden": 4, "test_interval": 200}
    lines = [f"{name} = {value}" for name, value in options.items()]
    grid = written("\n".join(["[evolve]", "env = 'mpe2/simple_v3'", *lines]))
    run = Path("out/evolve-mpe2_simple_v3-ga-seed0")

    def reached():
        return max((int(path.stem[7:]) for path in run.glob("checkpoints/*.npz")), default=0)

    sweep = started("sweep", grid, "--out=out")
    first = wait_for(reached, sweep)
    family = psutil.Process(sweep.pid).children(recursive=True)
    [job] = [each for each in family if "mairl.sweeps" in " ".join(each.cmdline())]
    listening = [c for p in (psutil.Process(sweep.pid), *family) for c in p.net_connections()]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
    with pytest.raises(MairlError, match="another process"):
        mairl.sweep(grid, out="out")
    job.kill()
    wait_for(lambda: "its process died, by signal 9" in sweep.output(), sweep)
    second = reached()
    wait_for(lambda: reached() > second, sweep)
    family += psutil.Process(sweep.pid).children(recursive=True)
    sweep.kill()
    sweep.wait()
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), seconds=60)

    assert first < mairl.inspect(run)["updates"] < 800
    assert states(grid, out="out", dry_run=True) == ["begun"]
    assert states(grid, out="out") == ["done"]
    assert (run / "log.txt").read_text().count("resuming from") == 2
    np.testing.assert_equal(outcome(run), outcome(mairl.evolve("mpe2/simple_v3", **options)))
