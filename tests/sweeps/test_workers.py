import os

from mairl.sweeps import dispatch, worker

FORKS = """
import multiprocessing, sys, threading
from mairl.utils.processes import channel_to_parent

def main():
    parent = channel_to_parent()
    threading.Thread(target=parent.receive, daemon=True).start()
    threading.Event().wait(0.2)
    child = multiprocessing.get_context("fork").Process(target=print)
    child.start()
    child.join(10)
    child.kill()
    parent.send(child.exitcode)
"""


def test_a_job_can_start_a_process_while_a_thread_listens(monkeypatch, tmp_path):
    (tmp_path / "forks.py").write_text(FORKS)
    monkeypatch.syspath_prepend(tmp_path)
    child = worker.Child(__import__("forks").main)
    assert child.receive() == 0
    child.close()


def test_a_local_cluster_leaves_the_environment_alone(tmp_path):
    before = dict(os.environ)
    with dispatch.start_local_cluster(1, tmp_path, False):
        pass
    assert os.environ == before


def test_events_are_appended_for_a_reader_that_holds_the_file_open(tmp_path):
    name = "tensorboard/events.out.tfevents.mairl.1"
    worker.write_files({name: b"one"}, tmp_path)
    with (tmp_path / name).open("rb") as reader:
        worker.write_files({name: b"one two"}, tmp_path)
        assert reader.read() == b"one two"
