import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import mairl
from mairl.evaluation.comparison import writer
from mairl.utils.device import load_tensorflow

if "TF_XLA_FLAGS" not in os.environ:  # the processes that tests start compile the same few graphs
    COMPILED = tempfile.TemporaryDirectory()
    os.environ["TF_XLA_FLAGS"] = f"--tf_xla_persistent_cache_directory={COMPILED.name}"
os.environ["MAIRL_CACHE"] = ""
load_tensorflow(-1)  # quietly, before any test module imports it
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
ORIGINAL_PICKLE = FIXTURES / "simple_speaker_listener-one-step.pkl"
LONGEST = ("manual", "sweeps", "resume", "external", "evolve", "runner", "process", "tracks")
SMALL = {"steps": 12_000, "timesteps_per_batch": 200, "bc_iters": 30, "hidden": "16"}


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def episodes():
    """The episodes of a file that the original code wrote."""
    return pickle.loads(ORIGINAL_PICKLE.read_bytes())


@pytest.fixture
def pickled():
    def write(data, name="demos.pkl", protocol=3):
        Path(name).write_bytes(pickle.dumps(data, protocol))
        return name

    return write


@pytest.fixture(scope="session")
def gail_run(tmp_path_factory):
    """One small compiled run, for every test that only reads a run."""
    return mairl.imitate(ORIGINAL_PICKLE, out=tmp_path_factory.mktemp("gail") / "run", **SMALL)


@pytest.fixture
def without_pictures(monkeypatch):
    for name in ("write_video", "write_densities", "write_curves"):
        monkeypatch.setattr(writer, name, lambda *_: "")


@pytest.fixture
def plain_environment():
    """The environment of a user's shell, without what loading TensorFlow here has set."""
    return {key: value for key, value in os.environ.items() if not key.startswith(("TF_", "XLA_"))}


@pytest.fixture
def started():
    """Starts Python modules as real processes, which do not outlive the test."""
    processes = []

    def start(*words, module="mairl", **keywords):
        command = [sys.executable, "-m", module, *map(str, words)]
        with tempfile.NamedTemporaryFile("w", dir=".", suffix=".err", delete=False) as errors:
            process = subprocess.Popen(command, stdout=errors, stderr=errors, **keywords)
        process.output = Path(errors.name).read_text
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()


def wait_for(condition, process=None, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.poll() is None, process.output()
        assert time.monotonic() < deadline
        time.sleep(0.0005)
    return found


def outcome(run):
    """All that a run leaves, but for its times."""
    run = Path(run)
    kept = [mairl.inspect(run)["checkpoint"], *sorted(run.glob("snapshots/*.npz"))]
    rows = (run / "metrics.jsonl").read_text().splitlines()
    return {
        "arrays": [dict(np.load(path)) for path in kept],
        "metrics": [json.loads(row) | {"seconds": 0} for row in rows],
        "episodes": (run / "episodes.csv").exists() and (run / "episodes.csv").read_text(),
        "table": json.loads((run / "evaluation.json").read_text()),
    }
