"""Compiled code that is kept between processes, and the user's own flags for XLA."""

import subprocess
import sys
from pathlib import Path

import pytest

from mairl.utils import compile_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="there is no cache")

SCRIPT = """
import os
from mairl.utils.device import load_tensorflow
load_tensorflow(-1)
import tensorflow as tf
print(tf.function(lambda x: 3 * x, jit_compile=True)(tf.constant(2)).numpy())
print(os.environ["XLA_FLAGS"], "TF_XLA_FLAGS" in os.environ)
"""


@pytest.mark.slow
def test_whole_entries_are_used_and_damaged_ones_are_compiled_again(plain_environment):
    flags = "--xla_cpu_enable_fast_math=false"
    environment = plain_environment | {"MAIRL_CACHE": "my cache", "XLA_FLAGS": flags}

    def entries_after_a_run():
        done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True)
        assert done.stdout.decode().split() == ["6", flags, "False"], done.stderr
        return sorted(Path("my cache/xla").iterdir())

    kept, damaged = entries_after_a_run()
    written = kept.stat().st_mtime_ns
    damaged.write_bytes(damaged.read_bytes()[:200])
    sizes = [each.stat().st_size for each in entries_after_a_run()]
    assert kept.stat().st_mtime_ns == written and len(sizes) == 2 and min(sizes) > 200


@pytest.mark.parametrize("named", ["", "file", "shared"])
def test_there_is_none_where_it_is_off_or_cannot_be_safe(named, monkeypatch):
    Path("file").touch()
    Path("shared/xla").mkdir(parents=True)
    Path("shared/xla").chmod(0o777)
    monkeypatch.setenv("MAIRL_CACHE", named)
    assert compile_cache.cache_flags("") == ""


def test_another_machines_entries_are_not_used_and_the_size_is_bounded(monkeypatch):
    monkeypatch.setattr(compile_cache, "MOST_BYTES", 25)
    (kept := Path("kept").absolute()).mkdir()
    for name in "abc":
        (working := Path(name)).mkdir()
        (working / f"{name}.pb").write_bytes(bytes(10))
        compile_cache.keep_entries(kept, "ours", working)
    for key, count in ("ours", 2), ("theirs", 0):
        Path(key).mkdir()
        compile_cache.link_entries(kept, key, Path(key))
        assert len(list(Path(key).iterdir())) == count
    assert compile_cache.machine("") != compile_cache.machine("--xla_cpu_max_isa=AVX")
