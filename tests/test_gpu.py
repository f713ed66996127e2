"""The GPU path, on made-up devices."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import mairl
from mairl.errors import MairlError
from mairl.utils import device, graph


class Config:
    """What mairl uses of `tf.config`. As there, a GPU with a memory limit refuses growth."""

    def __init__(self, gpus=("a", "b"), limited=()):
        self.gpus, self.visible, self.limited, self.grown = list(gpus), list(gpus), limited, []
        self.experimental = SimpleNamespace(
            set_memory_growth=self.grow, get_memory_growth={"fixed": False}.get
        )

    def grow(self, gpu, _):
        if gpu in self.limited:
            raise ValueError("Cannot set memory growth on device when virtual devices configured")
        self.grown.append(gpu)

    def set_visible_devices(self, gpus, _kind):
        self.visible = gpus

    def list_physical_devices(self, _kind):
        return self.gpus

    def get_visible_devices(self, _kind):
        return self.visible

    list_logical_devices = get_visible_devices


@pytest.fixture
def machine(monkeypatch):
    """Return a function that makes up the GPUs. `load_tensorflow` then returns a device's name."""

    def start(config, asked=None):
        monkeypatch.setattr(device, "VISIBLE", device.Visible(asked))
        monkeypatch.setattr(device, "start_tensorflow", lambda: SimpleNamespace(config=config))
        monkeypatch.setattr(device, "has_gpu_driver", lambda: True)
        monkeypatch.setattr(device, "on_device", str)
        device.configure_gpus(config)
        return config

    return start


def test_a_users_program_keeps_all_gpus_and_any_memory_limit(machine, caplog):
    config = machine(Config(("a", "b", "fixed"), limited="a"))
    with caplog.at_level("INFO", "mairl"):
        chosen = [device.load_tensorflow(gpu_id) for gpu_id in (None, 1, -1)]
    assert chosen == ["/GPU:0", "/GPU:1", "/CPU:0"] and config.grown == ["b"]
    assert caplog.messages == ["device: GPU 0", "device: GPU 1", "device: CPU"]
    with pytest.raises(MairlError, match="sees 3 GPUs"):
        device.load_tensorflow(3)


@pytest.mark.parametrize(
    ("asked", "visible", "name"), [(0, ["a"], "/GPU:0"), (1, ["b"], "/GPU:0"), (-1, [], "/CPU:0")]
)
def test_a_command_opens_only_its_own_gpu(machine, asked, visible, name):
    assert machine(Config(), asked).visible == visible and device.load_tensorflow(asked) == name


def test_an_external_env_is_on_the_cpu_unless_a_gpu_is_named(machine, monkeypatch):
    machine(Config())
    monkeypatch.setattr(device, "on_device", sys.exit)
    for command, options in (mairl.expert, {}), (mairl.evaluate, {"policy": "random"}):
        for gpu_id, name in (None, "/CPU:0"), (1, "/GPU:1"):
            with pytest.raises(SystemExit, match=name):
                command(env="gym/CartPole-v1", env_workers=0, gpu_id=gpu_id, **options)


@pytest.mark.parametrize(("driver", "cause"), [(False, "no GPU driver"), (True, "CUDA build")])
def test_the_gpu_preset_says_why_it_has_no_gpu(machine, monkeypatch, driver, cause):
    machine(Config(gpus=()))
    monkeypatch.setattr(device, "has_gpu_driver", lambda: driver)
    with pytest.raises(MairlError, match=f"--preset gpu: .*{cause}.*--gpu-id -1"):
        mairl.expert("simple_spread", preset="gpu")
    assert not list(Path().iterdir())


def test_the_cpu_keeps_its_barriers_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["a"])

    def has_barrier():
        trace = graph.compiled(graph.unfused).get_concrete_function(np.ones(2))
        return "Barrier" in str(trace.graph.as_graph_def())

    with tf.device("/CPU:0"):
        assert has_barrier()
    assert not has_barrier()


NETWORK = """
import os, sys
from mairl.utils import device
started = device.start_tensorflow.cache_info().currsize
sys.exit(f"started {started}, Keras {'keras' in sys.modules}, GPU {device.VISIBLE.kept}")
"""


def test_mairl_starts_tensorflow_before_a_users_network_does_and_without_keras():
    Path("nets.py").write_text(NETWORK)
    command = [sys.executable, "-m", "mairl", "expert", "simple_spread", "--network=nets:make"]
    done = subprocess.run([*command, "--gpu-id=-1"], capture_output=True, text=True)
    assert "started 1, Keras False, GPU -1" in done.stderr
