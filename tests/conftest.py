import os
import pickle
from pathlib import Path

import pytest
from hypothesis import settings

import mairl
from mairl.device import load_tensorflow

load_tensorflow(-1)  # quietly, before any test module imports it
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

FIXTURES = Path(__file__).parent / "fixtures"
ORIGINAL_PICKLE = FIXTURES / "simple_speaker_listener-one-step.pkl"
SMALL = {"steps": 12_000, "timesteps_per_batch": 200, "bc_iters": 30, "hidden": "16"}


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
def plain_environment():
    """The environment of a user's shell, without what loading TensorFlow here has set."""
    return {key: value for key, value in os.environ.items() if not key.startswith(("TF_", "XLA_"))}
