import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from conftest import ORIGINAL_PICKLE
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tiny import choose_episodes

import mairl
from mairl import MairlError
from mairl.data.demo_files import read_demos
from mairl.data.demos import mismatch_of_ends
from mairl.data.formats import write_demos
from mairl.environments.registry import shipped_demos

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def assert_same_episodes(found, expected):
    for name in ("actions", "lengths", "terminated", "rewards"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    np.testing.assert_array_equal(np.hstack(found.obs), np.hstack(expected.obs))
    assert found.env == expected.env


def test_an_original_pickle_with_a_squeezed_episode(episodes):
    demos = read_demos(ORIGINAL_PICKLE)
    assert demos.env.name == "simple_speaker_listener"
    assert demos.lengths.tolist() == [len(each["rew"][0]) for each in episodes]
    assert demos.lengths[2] == 1 and demos.terminated.all()
    np.testing.assert_allclose(demos.returns, [each["ep_ret"] for each in episodes], rtol=1e-6)
    np.testing.assert_allclose(
        np.hstack(demos.obs), np.vstack([e["all_ob"] for e in episodes]), 1e-6
    )
    assert demos.actions[:, 1].tolist() == [a.argmax() for e in episodes for a in e["ac"][1]]


@pytest.mark.parametrize("protocol", range(6))
def test_every_pickle_protocol(episodes, pickled, protocol):
    episodes[0]["ob"][1] = np.asfortranarray(episodes[0]["ob"][1])
    episodes[1]["ob"][1] = episodes[1]["ob"][1].astype(">f8")
    episodes[3]["ob"] = np.fromiter(episodes[3]["ob"], object)
    episodes[4]["note"] = np.array(["kept", "out"])
    found = read_demos(Path(pickled(episodes, protocol=protocol)))
    assert_same_episodes(found, read_demos(ORIGINAL_PICKLE))


def test_demonstrations_without_rewards_have_no_returns(episodes, pickled):
    path = pickled([{"ob": each["ob"], "ac": each["ac"]} for each in episodes])
    assert mairl.inspect(path)["returns"] is None
    with pytest.raises(MairlError, match="needs rewards"):
        mairl.imitate(path, ret_threshold=-5)


def test_sizes_of_no_env_can_be_inspected_but_not_imitated(episodes, pickled):
    path = pickled([{"ob": each["ob"][1:], "ac": each["ac"][1:]} for each in episodes])
    assert mairl.inspect(path)["env"] is None
    with pytest.raises(MairlError, match=r"\[11\].*fit no env"):
        mairl.imitate(path)


@pytest.mark.parametrize("name", ["out.pkl", "out.npz", "OUT.PKL"])
@pytest.mark.parametrize("env", ["simple_speaker_listener", "simple_tag"])
def test_files_read_back_as_written(env, name):
    demos = choose_episodes(read_demos(shipped_demos(env)), 4, None, 0)
    write_demos(Path(name), demos)
    assert_same_episodes(read_demos(Path(name)), demos)


def test_our_pickles_have_the_original_layout_and_need_no_private_numpy_module(episodes):
    write_demos(Path("out.pkl"), read_demos(ORIGINAL_PICKLE))
    data = Path("out.pkl").read_bytes()
    assert {arg for op, arg, _ in pickletools.genops(data) if op.name == "GLOBAL"} == {
        "numpy array"
    }
    ours, theirs = pickle.loads(data)[0], episodes[0]
    assert ours.keys() == theirs.keys()
    for key in theirs:
        assert type(ours[key]) is type(theirs[key])
        np.testing.assert_allclose(ours[key][1], theirs[key][1], rtol=1e-6)
    assert type(ours["ac"][0]) is list and ours["ac"][0][0].dtype == ours["ob"][0].dtype == float


def test_episodes_clipped_to_one_length_did_not_reach_the_goal(episodes, pickled):
    clipped = {key: [agent[:3] for agent in episodes[0][key]] for key in ("ob", "ac", "rew")}
    demos = read_demos(Path(pickled([clipped] * 5)))
    assert not demos.terminated.any()
    assert "are clips: 5 of 5" in mismatch_of_ends(demos)


def test_episodes_in_place_of_a_path_get_a_short_error(episodes):
    for function, value in ((mairl.imitate, episodes), (mairl.evaluate, np.zeros(3))):
        with pytest.raises(MairlError, match=r"^\w+ must be a path, not .{1,70}$"):
            function(value)


def test_a_pickle_cannot_run_code(pickled):
    class Touch:
        def __reduce__(self):
            return open, ("touched", "w")

    with pytest.raises(MairlError, match=r"io\.open.*only arrays"):
        mairl.inspect(pickled([{"ob": Touch()}]))
    assert not Path("touched").exists()


def test_the_threshold_applies_before_the_limit():
    demos = read_demos(shipped_demos("simple_spread"))
    kept = choose_episodes(demos, 20, -40, seed=0)
    assert kept.episodes == 20 and kept.returns.min() >= -40
    assert len(kept.scene["positions"]) == kept.steps + 20
    assert not np.array_equal(kept.lengths, choose_episodes(demos, 20, -40, seed=1).lengths)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("ob", lambda ob: [ob[0], ob[1] * np.nan], "episode 1: 'ob', agent 1 holds NaN"),
        ("ob", lambda ob: [ob[0], ob[1] * 1e300], "episode 1: 'ob', agent 1 holds NaN or inf"),
        ("rew", lambda rew: [[np.inf] * len(rew[0]), rew[1]], "'rew', agent 0 holds NaN"),
        ("ob", lambda ob: [ob[0], ob[1][:-2]], r"episode 1, agent 1: 'ob' has \d+ steps, 'ac'"),
        (
            "ob",
            lambda ob: [ob[0], ob[1][:, :4]],
            r"episode 1, agent 1: 'ob' has shape .*, 4\], but episode . calls for \[steps, 11\]",
        ),
        ("ob", lambda ob: ob[:1], "'ob' has 1 agents, but 'ac' has 2"),
        ("ob", lambda ob: [ob[0], [[1, 2], [3]]], "unequal sizes"),
        ("ob", lambda ob: [ob[0], "text"], "other than numbers"),
        ("ob", lambda ob: 5, "one entry per agent"),
        ("ac", lambda ac: [ac[0], [a * 0.5 for a in ac[1]]], "agent 1: 'ac' must hold a one-hot"),
        ("ac", lambda ac: [[], []], "is empty"),
        (
            "rew",
            lambda rew: None,
            "only one of episode 0, agent 0 and episode 1, agent 0 has 'rew'",
        ),
    ],
)
def test_a_faulty_episode_is_named(episodes, pickled, key, change, message):
    episodes[1][key] = change(episodes[1][key])
    with pytest.raises(MairlError, match=message):
        mairl.imitate(pickled(episodes))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (ORIGINAL_PICKLE.read_bytes()[:5000], "cut short"),
        (b"PK\x03\x04 and no more", "cut short"),
        (b"x,y\n1,2\n", "is not .* a pickle"),
        (pickle.dumps({"a": 1}), "has no 'ob' or 'states'"),
        (ORIGINAL_PICKLE.read_bytes() * 2, "goes on after its first pickle"),
        (pickle.dumps([]), "no episodes"),
        (pickle.dumps([1]), "has no 'ob'"),
        (pickle.dumps([{"ob": []}]), "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_named(content, message):
    Path("bad.pkl").write_bytes(content)
    with pytest.raises(MairlError, match=f"bad.pkl.*{message}"):
        mairl.imitate("bad.pkl")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("header", lambda h: json.dumps(json.loads(str(h)) | {"version": 99}), "Upgrade mairl"),
        ("header", lambda h: "{", "not written by mairl"),
        ("actions", lambda a: None, "lacks 'actions'"),
        ("actions", lambda a: a + 9, "must be a whole number from 0 to 2"),
        ("obs1", lambda o: o[:-1], "'obs1' has shape"),
        ("obs1", lambda o: o * np.nan, "'obs1' holds NaN"),
        ("lengths", lambda n: n * 0, "at least one step"),
        ("rewards", lambda r: np.array([{}]), "arrays of objects"),
    ],
)
def test_a_faulty_npz_is_named(name, change, message):
    arrays = dict(np.load(shipped_demos("simple_speaker_listener")))
    arrays[name] = change(arrays[name])
    np.savez("bad.npz", **{key: value for key, value in arrays.items() if value is not None})
    with pytest.raises(MairlError, match=f"bad.npz.*{message}"):
        mairl.inspect("bad.npz")


@in_one_folder
@given(st.floats(0, 0.999), st.sampled_from([".pkl", ".npz"]))
def test_a_file_cut_anywhere_is_refused(share, suffix):
    path = Path("cut" + suffix)
    write_demos(path, read_demos(ORIGINAL_PICKLE))
    data = path.read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(MairlError):
        read_demos(path)


@in_one_folder
@given(st.sampled_from(["ob", "rew"]), st.data())
def test_a_field_of_finite_numbers_is_read_whole_or_refused_for_its_length(pickled, key, data):
    """The one-step episode has one reward, and an observation of 11 numbers (or two of them)."""
    episodes, fits = pickle.loads(ORIGINAL_PICKLE.read_bytes()), {"ob": [11, 22], "rew": [1]}[key]
    count = data.draw(st.sampled_from(fits) | st.integers(0, 23))
    finite = st.floats(allow_nan=False, allow_infinity=False, width=32)
    numbers = data.draw(st.lists(finite, min_size=count, max_size=count))
    rows = [numbers[:11], numbers[11:]] if count == 22 else numbers
    episodes[2][key][1] = data.draw(st.sampled_from([rows, [rows], np.array(rows)]))
    path = Path(pickled(episodes))
    if count not in fits:
        with pytest.raises(MairlError, match=f"episode 2.*'{key}'"):
            read_demos(path)
        return
    demos = read_demos(path)
    found = demos.obs[1] if key == "ob" else demos.rewards[:, 1:]
    assert found[demos.first_rows[2]].tolist() == numbers[:11]
    assert demos.lengths.tolist() == read_demos(ORIGINAL_PICKLE).lengths.tolist()


JUNK = st.recursive(
    st.none() | st.text(max_size=2) | st.sampled_from([np.nan, np.inf, 1e300]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
)


@in_one_folder
@given(st.sampled_from(["ob", "ac", "rew"]), JUNK)
def test_a_field_of_anything_else_is_refused(pickled, key, value):
    episodes = pickle.loads(ORIGINAL_PICKLE.read_bytes())
    episodes[2][key][1] = value
    with pytest.raises(MairlError, match=f"episode 2(: '{key}', agent 1|, agent 1 has '{key}')"):
        read_demos(Path(pickled(episodes)))
