"""Files as other libraries, and older ones, write them."""

import pickle
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from test_own_files import read

import mairl
from mairl import MairlError

PENDULUM, STEPS = "gym/Pendulum-v1", 200
OBS = np.random.default_rng(0).uniform(-1, 1, [2, STEPS + 1, 3]).astype(np.float32)
ACTIONS, REWARDS = OBS[:, 1:, :1], OBS[:, 1:, 1]


def assert_is_the_pendulums(path):
    demos = read(path, env=PENDULUM)
    np.testing.assert_array_equal(demos.obs[0], OBS[:, :-1].reshape(-1, 3))
    np.testing.assert_array_equal(demos.actions, ACTIONS.reshape(-1, 1))
    assert demos.whole.all() and not demos.terminated.any()  # "terminal" marks time limits too
    assert mairl.inspect(path)["steps"] == 2 * STEPS


def test_imitations_npz_with_infos():
    flat = {"obs": np.vstack(OBS), "acts": np.vstack(ACTIONS), "rews": REWARDS.ravel()}
    np.savez("a.npz", **flat, infos=np.array([{}] * 400), terminal=[True] * 2, indices=[STEPS])
    assert_is_the_pendulums("a.npz")


def test_imitations_layouts_on_the_hub():
    rows = zip(OBS.tolist(), ACTIONS.tolist(), REWARDS.tolist(), strict=True)
    rest = {"infos": ["{}"] * STEPS, "terminal": True}
    table = pyarrow.Table.from_pylist(
        [dict(zip(("obs", "acts", "rews"), x, strict=True)) | rest for x in rows]
    )
    for folder in ("hub/data", "dict/train", "dict/test"):
        Path(folder).mkdir(parents=True)
    pyarrow.parquet.write_table(table, "one.parquet")
    for shard in range(2):
        path = f"hub/data/train-0000{shard}-of-00002-{shard}f3a.parquet"
        pyarrow.parquet.write_table(table.slice(shard, 1), path)
    Path("dict/dataset_dict.json").write_text('{"splits": ["train"]}')
    with pyarrow.ipc.new_stream(
        arrow := "dict/train/data-00000-of-00001.arrow", table.schema
    ) as stream:
        stream.write_table(table)
    for each in ("one.parquet", "hub", "dict"):
        assert_is_the_pendulums(each)
    Path(arrow.replace("train", "test")).write_bytes(Path(arrow).read_bytes())
    with pytest.raises(MairlError, match="several sets"):
        mairl.inspect("dict")
    Path(path).unlink()
    with pytest.raises(MairlError, match="one of 2 shards, and 1 are there"):
        mairl.inspect("hub")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minaris_masks_are_read_and_its_text_is_refused(monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    masks = np.int8([[1, 1, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0], [1, 0, 1, 0, 0, 0]])
    steps = {"actions": [0, 2], "rewards": [0, 1], "terminations": [False, True]}
    steps["truncations"] = [False, False]
    taxi = EpisodeBuffer(observations=[7, 8, 9], infos={"action_mask": masks}, **steps)
    minari.create_dataset_from_buffers("taxi-v0", [taxi], env="Taxi-v4")
    [obs] = read("taxi-v0", env="gym/Taxi-v4").obs
    assert obs[:, :500].argmax(axis=1).tolist() == [7, 8] and (obs[:, 500:] == masks[:2]).all()
    kinds = {
        "observation_space": gymnasium.spaces.Text(9),
        "action_space": gymnasium.spaces.Discrete(3),
    }
    words = EpisodeBuffer(observations=["go", "on", "up"], **steps)
    minari.create_dataset_from_buffers("words-v0", [words], **kinds)
    with pytest.raises(MairlError, match="has a Text space"):
        mairl.inspect("words-v0")


def test_a_counter_is_read_with_its_zeros(pickled):
    bags = [[Counter(), Counter(wood=2)], [Counter(stone=1), Counter(stone=3)]]
    episodes = [[{"obs": {"at": [5.0], "bag": bag}, "actions": 1} for bag in each] for each in bags]
    found = read(pickled(episodes), axes="episode,step").obs[0]
    assert found.tolist() == [[5, 0, 0], [5, 0, 2], [5, 1, 0], [5, 3, 0]]
    steps = [{"obs": {"a": [1.0], "b": [2.0]}, "actions": x} for x in (Counter(a=2), Counter(b=1))]
    assert read(pickled([steps] * 2)).actions.tolist() == [[2, 0], [0, 1]] * 2


def test_a_part_that_only_some_episodes_have_is_refused(pickled):
    episodes = [{"obs": {name: np.ones((3, 2))}, "actions": [0, 1, 0]} for name in ("wood", "ore")]
    with pytest.raises(MairlError, match="lacks its part 'ore'"):
        read(pickled(episodes))


@pytest.mark.parametrize("odd", [0, 7])
def test_an_episode_that_lacks_an_agent_does_not_turn_steps_into_agents(pickled, odd):
    counts = [2 if episode == odd else 3 for episode in range(20)]
    episodes = [{"obs": np.ones((50, n, 4)), "actions": np.ones((50, n), int)} for n in counts]
    with pytest.raises(
        MairlError, match=r"has \d agents, but episode 0 has \d.*--axes episode,agent"
    ):
        mairl.inspect(pickled(episodes))
    assert mairl.inspect("demos.pkl", axes="episode,agent,step")["agents"] == 50


def test_a_dataframe_of_pandas_before_1_3():
    axes = [pd.Index(["episode", "step", "action", "obs_0"], dtype=object), pd.RangeIndex(3)]
    blocks = [
        {"values": np.array([[0, 0, 0], [0, 1, 2], [1, 0, 1]]), "mgr_locs": slice(0, 3, 1)},
        {"values": np.array([[0.5, 1.5, 2.5]]), "mgr_locs": np.array([3])},
    ]
    frame, state = pd.DataFrame(), (axes, [], [], {"0.14.1": {"axes": axes, "blocks": blocks}})
    with Path("old.pkl").open("wb") as file:
        pickler = pickle.Pickler(file, 3)
        pickler.dispatch_table = {type(frame._mgr): lambda manager: (type(manager), (), state)}
        pickler.dump(frame)
    demos = read("old.pkl")
    assert (demos.obs[0].tolist(), demos.actions.tolist()) == (
        [[0.5], [1.5], [2.5]],
        [[1], [0], [1]],
    )
