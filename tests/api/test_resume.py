"""Resuming runs that were stopped, killed, damaged or moved."""

import errno
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import FIXTURES, ORIGINAL_PICKLE, SMALL, outcome, wait_for

import mairl
from mairl import Descriptor, MairlError, MairlWarning
from mairl.storage import runs

ENV = "mpe2/simple_v3"
TINY = {"max_iter": 6, "pop_size": 8, "n_repeats": 2, "hidden": 4, "num_tests": 5}
LONG = TINY | {"max_iter": 200, "hidden": 512, "test_interval": 50}
COMMAND = ["evolve", ENV, "--out=run", *(f"--{name}={value}" for name, value in LONG.items())]


@pytest.fixture
def stopped(monkeypatch):
    """Calls a public function, and stops it abruptly in place of its nth checkpoint."""

    def call(nth, function, *given, **options):
        count, save = iter(range(1, nth + 1)), runs.save

        def dying(*arguments):
            if next(count) == nth:
                raise SystemExit
            return save(*arguments)

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(runs, "save", dying)
            function(*given, **options)

    return call


def test_an_imitation_resumes_bit_for_bit_after_it_and_its_demonstrations_are_moved(
    gail_run, stopped
):
    shutil.copy(ORIGINAL_PICKLE, "demos.pkl")
    stopped(1, mairl.imitate, "demos.pkl", out="first", **SMALL)
    Path("demos.pkl").unlink()
    run = Path("first").rename("moved")
    assert mairl.inspect(run)["checkpoint"] is None
    for nth in (7, 15, 9):  # while cloning, at the first updates, and between two inverses
        stopped(nth, mairl.resume, run)
    assert 0 < mairl.inspect(run)["updates"] < 60 and not mairl.inspect(run)["complete"]
    assert mairl.resume(run).evaluations == gail_run.evaluations
    found, expected = outcome(run), outcome(gail_run)
    # A row that a stop cuts in two is a mean over its second part.
    assert [r["updates"] for r in found.pop("metrics")] == [
        r["updates"] for r in expected.pop("metrics")
    ]
    np.testing.assert_equal(found, expected)


def test_another_seed_rate_or_length_with_other_episodes_compiles_nothing(monkeypatch):
    traces, loss = [], mairl.Bc.bc_loss
    monkeypatch.setattr(mairl.Bc, "bc_loss", lambda *inputs: traces.append(1) or loss(*inputs))
    options = {"algo": "bc", "traj_limitation": 3, "symmetries": "none", "hidden": 5}
    first = mairl.imitate("simple_speaker_listener", seed=1, bc_iters=3, **options)
    traced = len(traces)
    second = mairl.imitate("simple_speaker_listener", seed=2, bc_iters=4, lr=0.01, **options)
    assert len({mairl.inspect(run.path / runs.DEMOS)["steps"] for run in (first, second)}) == 2
    assert mairl.inspect(mairl.resume(first, bc_iters=5))["updates"] == 5
    assert len(traces) == traced > 0


def test_a_run_resumes_past_its_end_and_a_finished_one_is_left_alone(gail_run):
    run = shutil.copytree(gail_run, "run")
    assert mairl.resume(run, steps=12_000).evaluations == gail_run.evaluations
    assert Path(run, runs.TEXT_LOG).read_bytes() == (gail_run.path / runs.TEXT_LOG).read_bytes()
    for options, message in (
        ({"steps": 100}, "more than its 12,000"),
        ({"max_iter": 9}, "--steps"),
    ):
        with pytest.raises(MairlError, match=message):
            mairl.resume(run, **options)
    shutil.rmtree("run/checkpoints")
    with pytest.raises(MairlError, match="no whole checkpoint"):
        mairl.resume(run, steps=14_000)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (ENV, {"algo": "gasm", "top_paths": 2}),
        (ENV, {"algo": "es", "patience": 1}),
        (ENV, {"algo": "map-elites", "final_evaluations": 2}),
        pytest.param(
            "simple_push",
            {"algo": "map-elites", "demos": "simple_push", "agents": "agent"},
            marks=pytest.mark.slow,
        ),
        ("envs:Walk", {"env_workers": 0, "env_arg": {"max_episode_steps": 5}}),
    ],
)
def test_a_search_resumes_bit_for_bit(env, options, stopped):
    options = TINY | {"test_interval": 2} | options
    whole = mairl.evolve(env, **options)
    stopped(1, mairl.evolve, env, out="run", **options)
    named = {"env": env, "env_workers": options.get("env_workers")}
    stopped(4, mairl.resume, "run", **named)
    np.testing.assert_equal(outcome(mairl.resume("run", **named)), outcome(whole))
    if options.get("top_paths"):
        np.testing.assert_equal(*(dict(np.load(Path(r, runs.TOP_PATHS))) for r in ("run", whole)))
    assert mairl.resume("run", max_iter=8, **named).evolution["generations"] == 8


def test_a_search_that_saves_gifs_sets_up_drawing_when_it_resumes(stopped, monkeypatch):
    def refuse(_):
        raise MairlError("cannot draw")

    stopped(2, mairl.evolve, ENV, out="run", algo="map-elites", save_gif=True, **TINY)
    monkeypatch.setattr("mairl.api.plans.check_can_render", refuse)
    with pytest.raises(MairlError, match="cannot draw"):
        mairl.resume("run")


def test_the_users_code_must_be_named_again(stopped):
    last, named = Descriptor(lambda episode: episode.obs[0][-1, 0], -1, 1), "envs:last_obs"
    options = TINY | {"env_workers": 0, "env_arg": {"max_episode_steps": 5}, "algo": "map-elites"}
    stopped(2, mairl.evolve, "envs:Walk", out="run", descriptors=[last, f"{named}=0:1"], **options)
    for given, message in (
        ({}, "add --env envs:Walk"),
        ({"env": "envs:Walk"}, "only your script has"),
        ({"env": "envs:Walk", "descriptors": last}, f"add --descriptors {named}"),
    ):
        with pytest.raises(MairlError, match=message):
            mairl.resume("run", **given)
    run = mairl.resume("run", env="envs:Walk", descriptors=[last, named], env_workers=0)
    assert run.evolution["cells"]


@pytest.mark.slow
def test_an_expert_in_an_external_env_resumes_with_new_episodes(stopped):
    options = {"steps": 400, "timesteps_per_batch": 100, "hidden": 4, "critic_hidden": 4}
    stopped(3, mairl.expert, "gym/CartPole-v1", out="run", **options)
    assert mairl.inspect("run")["steps"] == 200
    assert mairl.resume("run").steps == 400
    ended = np.loadtxt("run/episodes.csv", delimiter=",", skiprows=1)[:, 0]
    assert (np.diff(ended) >= 0).all() and ended[-1] > 300


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome(mairl.evolve(ENV, out=tmp_path_factory.mktemp("whole") / "run", **LONG))


def passes(update):
    return lambda: any(int(p.stem[7:]) >= update for p in Path("run/checkpoints").glob("*.npz"))


@pytest.mark.slow
def test_kills_sigterm_and_a_full_disk_lose_nothing(started, unbroken):
    process = started(*COMMAND)
    wait_for(passes(10), process)
    time.sleep(0.1)  # into a generation
    process.send_signal(signal.SIGSTOP)
    assert not mairl.inspect("run")["complete"]
    for second_writer in (
        lambda: mairl.resume("run"),
        lambda: mairl.evolve(ENV, out="run", force=True),
    ):
        with pytest.raises(MairlError, match="another process is writing"):
            second_writer()
    process.kill()
    process.wait()

    def caught_writing():
        if not any(Path("run/checkpoints").glob(".*.partial")):
            return False
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.05)
        return any(Path("run/checkpoints").glob(".*.partial")) or process.send_signal(
            signal.SIGCONT
        )

    process = started("resume", "run")
    wait_for(passes(20), process)
    wait_for(caught_writing, process)
    process.kill()
    process.wait()

    def resumed():
        at, process = mairl.inspect("run")["updates"], started("resume", "run")
        wait_for(passes(at + 1), process)
        return process

    for delay in np.random.default_rng(0).uniform(0, 0.2, 2):
        process = resumed()
        time.sleep(delay)
        process.kill()
        process.wait()

    process = resumed()
    process.terminate()
    assert process.wait() == 143 and "Saved in" in process.output()

    at, size = mairl.inspect("run")["updates"], Path("run/episodes.csv").stat().st_size + 3000
    process = started(
        "resume", "run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    )
    assert process.wait() == 2 and "cannot write" in process.output()
    assert at <= mairl.inspect("run")["updates"] < 200

    np.testing.assert_equal(outcome(mairl.resume("run")), unbroken)
    assert not list(Path("run").rglob("*.partial"))


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:999] + bytes(99) + b[1098:], lambda b: b""]
)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(damage):
    whole = outcome(mairl.evolve(ENV, out="run", **TINY))
    newest = Path(mairl.inspect("run")["checkpoint"])
    newest.write_bytes(damage(newest.read_bytes()))
    for function in (mairl.inspect, mairl.evaluate, mairl.resume):
        with pytest.warns(MairlWarning, match="update-0000006.npz is damaged"):
            function("run")
    np.testing.assert_equal(outcome("run"), whole)


def test_a_read_error_is_no_damage_and_changes_nothing(gail_run, monkeypatch):
    def unreadable(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    run = Path(shutil.copytree(gail_run, "run"))
    before = {path: path.stat().st_size for path in run.rglob("*")}
    monkeypatch.setattr(np.lib.format, "read_array", unreadable)
    with pytest.raises(MairlError, match=r"cannot read .*Input/output"):
        mairl.resume(run, steps=20_000)
    assert {path: path.stat().st_size for path in run.rglob("*")} == before


def test_a_stored_map_keeps_its_grid_and_a_mistyped_length_can_be_lowered():
    [stored] = FIXTURES.glob("v1/sweep/*map-elites*")
    manifest = Path(shutil.copytree(stored, "run"), runs.MANIFEST)
    manifest.write_text(manifest.read_text().replace('"max_iter": 2', '"max_iter": 3000000'))
    with pytest.raises(MairlError, match="cannot change, and has final_x=-2:2:2"):
        mairl.resume("run", max_iter=3, descriptors="final_x=0:1")
    found, described = mairl.resume("run", max_iter=3).evolution, mairl.inspect("run")
    assert found["generations"] == 3 and described["cells"] == found["cells"]
    assert described["fittest_cells"][0] == ",".join(map(str, found["best_cell"]))
