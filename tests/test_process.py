"""mairl shares a process with the user's own code, and changes neither its imports nor Keras."""

import subprocess
import sys
from pathlib import Path

import mairl

# Each call imports a module of the working folder that nothing has imported before.
LAB = """
import importlib, itertools, os, pathlib
import gymnasium, numpy as np
import mairl

counter = itertools.count()

def import_a_neighbour():
    name = f"neighbour_{os.getpid()}_{next(counter)}"
    pathlib.Path(__file__).with_name(f"{name}.py").touch()
    importlib.invalidate_caches()
    importlib.import_module(name)

class Walk(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self):
        import_a_neighbour()

    def reset(self, seed=None, options=None):
        import_a_neighbour()
        return np.zeros(1), {}

    def step(self, action):
        import_a_neighbour()
        return np.zeros(1), 1.0, False, True, {}

class Drift(mairl.Scenario):
    agents = {"drifter": mairl.Disc()}

    def observe(self, state):
        import_a_neighbour()
        return [state.pos[:, 0]]

    def reward(self, state):
        import_a_neighbour()
        return [state.vel[:, 0, 0]]

def length(episode):
    import_a_neighbour()
    return len(episode.obs[0])
"""

# It has no main guard, and lies outside the working folder.
SCRIPT = """
import os, sys

def sys_path():  # TensorFlow Probability imports setuptools, which adds a folder of its own
    return [each for each in sys.path if not each.endswith("_vendor")]

print("started")
path, main = sys_path(), sys.modules["__main__"]
import mairl

sweep = mairl.sweep("grid.toml")
assert [job["state"] for job in sweep.jobs] == ["done"], sweep
assert mairl.evaluate("random", env="lab:Walk", episodes=2, env_workers=1).returns[0] == 1
assert sys_path() == path and sys.modules["__main__"] is main
assert None not in sys.modules.values() and "TF_USE_LEGACY_KERAS" not in os.environ

import keras, numpy as np, tensorflow as tf, tensorflow_probability

assert tf.keras.Model is keras.Model and keras.__version__.startswith("3.")
x = np.ones([4, 2], np.float32)
model = tf.keras.Sequential([keras.Input([2]), keras.layers.Dense(2)])
model.compile(tf.keras.optimizers.Adam(), "mse")
model.fit(x, x, verbose=0)
model.save("model.keras")
model.export("exported", verbose=False)

env = mairl.parallel_env("lab:Drift")
env.reset(seed=0)
assert env.step({"drifter": 1})[1] == {"drifter": 0.5}

loaded, exported = keras.models.load_model("model.keras"), tf.saved_model.load("exported")
np.testing.assert_allclose([loaded(x), exported.serve(x)], [model(x)] * 2, rtol=1e-5)
loaded.fit(x, x, verbose=0)
assert loaded.optimizer.iterations == 2 and sys_path() == path
"""


def test_a_users_script_keeps_its_imports_and_its_keras():
    Path("lab.py").write_text(LAB)
    Path("grid.toml").write_text("[record]\npolicy = 'random'\nenv = 'lab:Walk'\nepisodes = 2")
    Path("scripts").mkdir()
    Path("scripts/script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "scripts/script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (done.stdout + done.stderr).count("started") == 1


def test_a_descriptor_may_import_its_neighbours():
    Path("descriptor_lab.py").write_text(LAB)
    descriptor = "descriptor_lab:length=0:2"
    options = {"pop_size": 1, "n_repeats": 1, "hidden": 2, "normalize_obs": False, "env_workers": 0}
    with mairl.Population("descriptor_lab:Walk", descriptors=descriptor, **options) as population:
        population.evaluate([population.start])
        assert population.descriptors.tolist() == [[1]]
    assert str(Path.cwd()) not in sys.path
