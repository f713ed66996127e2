import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mairl
from mairl import MairlError
from mairl.data.reading import Reading
from mairl.data.tracks.files import open_tracks
from mairl.data.tracks.world import at_step, measure_world, tables_of

# Agent 2 comes late, agent 10 is lost in one frame, and nobody is in frames 40 and 50.
ROWS = [
    (frame, agent, round(0.03 * frame + agent, 2), 5.5 * agent)
    for frame in (0, 10, 20, 30, 60, 70)
    for agent in (1, 2, 10)
    if (frame, agent) not in [(0, 2), (20, 10)]
]
TABLE = pd.DataFrame(ROWS, columns=["frame", "id", "x", "y"])


def points(source, **options):
    [tracks] = open_tracks([source], Reading(**options))
    columns = tracks.step.tolist(), tracks.ids[tracks.agent].tolist(), *tracks.position.T.tolist()
    return sorted(zip(*columns, strict=True))


CLEAN = sorted((frame // 10, str(agent), x, y) for frame, agent, x, y in ROWS)


def saved(text, name="t.txt"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def text(table=TABLE, **options):
    return table.to_csv(**{"index": False} | options)


FORMS = {
    "tabs, floats and no header": lambda: saved(text(TABLE * 1.0, sep="\t", header=False)),
    "aligned with spaces": lambda: saved(TABLE.to_string(index=False)),
    "numpy.savetxt": lambda: np.savetxt("t", TABLE, header="frame id x y") or "t",
    "decimal commas": lambda: saved(text(sep=";", decimal=",")),
    "a title and a comment": lambda: saved(f"Trial 3, day 2\n\n{text()}# end\n\n"),
    "Windows": lambda: saved(text().replace("\n", "\r\n").encode("utf-8-sig")),
    "compressed": lambda: saved(gzip.compress(text().encode()), "t.csv.gz"),
    "an index, and other columns": lambda: saved(text(TABLE.assign(z=0, vx=1), index=True)),
    "any order": lambda: saved(text(TABLE.iloc[::-1, ::-1])),
    "other names": lambda: saved(text(header=["Frame No.", "track_id", "Pos X (m)", "Pos Y (m)"])),
    "rounded seconds": lambda: saved(text(TABLE.assign(frame=(TABLE.frame / 300 + 7).round(3)))),
    "dates": lambda: saved(text(TABLE.assign(frame=pd.to_datetime(TABLE.frame, unit="s")))),
    "lost points left blank": lambda: saved(text() + "20,10,,\n0,2,NaN,NaN\n"),
    "lost points at -1": lambda: saved(text() + "20,10,-1,-1\n0,2,-1,-1\n"),
    "lost points at infinity": lambda: saved(text() + "20,10,inf,inf\n"),
    "joined files": lambda: saved(text(TABLE[:5]) + text(TABLE[5:])),
    "Parquet": lambda: TABLE.set_index(["frame", "id"]).to_parquet("t.pq") or "t.pq",
    "a DataFrame": lambda: TABLE,
    "wide": lambda: TABLE.pivot(index="frame", columns="id"),
}


@pytest.mark.parametrize("form", FORMS)
def test_tracks_read_as_trackers_write_them(form):
    assert points(FORMS[form]()) == CLEAN


def test_an_array_has_nan_where_an_agent_is_absent():
    array = np.full([8, 11, 2], np.nan)
    array[TABLE.frame // 10, TABLE.id] = TABLE[["x", "y"]]
    np.save("t.npy", array)
    assert points("t.npy") == points(array) == CLEAN


def test_one_animal_needs_no_id_and_its_other_positions_are_no_agents():
    own = TABLE[TABLE.id == 1].drop(columns="id").assign(a=0, b=0)
    header = ["frame", "X (cm)", "Y (cm)", "X#wcentroid (cm)", "Y#wcentroid (cm)"]
    assert points(saved(text(own, header=header))) == [
        (s, "0", x, y) for s, i, x, y in CLEAN if i == "1"
    ]


def test_a_file_at_the_runs_step_is_not_thinned_again():
    [tracks] = open_tracks([np.random.default_rng(0).normal(size=(200, 3, 2)).cumsum(axis=0)])
    world = measure_world([tracks], {"every": 2}, True)
    assert len(at_step(at_step(tracks, world), world)) == len(tracks) // 2


def test_inspect_counts_distinct_ids_and_frames():
    found = mairl.inspect(saved(text()))
    assert [found[k] for k in ("kind", "agents", "frames", "frame_step")] == ["tracks", 3, 6, 10]
    assert found["mean_speed"] == pytest.approx(0.3)


def test_names_roles_and_scenes():
    named = TABLE.assign(id=TABLE.id.map({1: "José", 2: "NA", 10: "ball"}))
    named["team"] = named.id.map({"José": "Home", "NA": "home", "ball": ""})
    path = saved(text(pd.concat([named.assign(play=1), named.assign(play=2)])).encode("cp1252"))
    with pytest.raises(MairlError, match=r"line 2 .*--encoding"):
        mairl.inspect(path)
    [tracks] = open_tracks([path], Reading(encoding="cp1252"))
    assert tracks.ids.tolist() == ["José", "NA", "ball"] * 2
    assert tracks.roles.tolist() == ["", "Home"]
    assert max(map(len, tracks.by_step.values())) == 3  # the plays never meet


def test_columns_settle_what_is_ambiguous():
    path = saved(text(TABLE.assign(track_id=range(len(TABLE)))))
    with pytest.raises(MairlError, match=r"'id' or 'track_id'.*--columns id="):
        points(path)
    assert points(path, columns="id=id") == CLEAN
    path = saved(text(TABLE.assign(z=0)[["id", "z", "frame", "x", "y"]], header=False))
    with pytest.raises(MairlError, match=r"5 columns.*--columns"):
        points(path)
    assert points(path, columns={"id": 0, "frame": 2, "x": 3, "y": 4}) == CLEAN


WALK = np.arange(30)[:, None, None] * 0.1 + np.arange(3)[:, None] * [5, 9]
FAULTS = {
    r"line 3 and line 18 are both id 10 in frame 0": lambda: saved(text() + "0,10,1,1\n"),
    r"line 18, column 'x': 'left'": lambda: saved(text() + "80,1,left,1\n"),
    r"line 18 has only one of x and y": lambda: saved(text() + "80,1,3.2"),
    r"line 18 has no id": lambda: saved(text() + "80,,3.2,1"),
    r"line 17 has too few cells": lambda: saved(text(sep=" ", header=False) + "80 3.2 1"),
    r"frames 70 and 85.*usual step is 10": lambda: saved(text() + "85,1,1,1\n"),
    r"frame and the id were swapped": lambda: saved(
        text(TABLE[["id", "frame", "x", "y"]], header=False)
    ),
    r"is no id": lambda: saved(text(TABLE[["frame", "x", "y", "id"]], header=False)),
    r"clearly the x.*--columns x=": lambda: saved(text(header=["frame", "id", "u", "v"])),
    r"no id is in two frames": lambda: saved(text(TABLE.assign(id=range(len(TABLE))))),
    r"\[agents, frames, 2\]": lambda: WALK.swapaxes(0, 1),
    r"shape \[30, 3, 1\]": lambda: WALK[..., :1],
    r"Python objects": lambda: np.save("t.npy", np.array({"trajectories": WALK})) or "t.npy",
    r"seldom in two frames in a row in scene b": lambda: pd.concat(
        pd.DataFrame(
            {"frame": k * np.arange(60), "id": 1, "x": np.arange(60), "y": 5, "scene": name}
        )
        for k, name in ((1, "a"), (2, "b"))
    ),
    r"holds no positions": lambda: saved("frame,id,x,y\n"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    with pytest.raises(MairlError, match=message):
        mairl.inspect(FAULTS[message]())


def test_a_table_with_actions_is_still_of_demonstrations():
    table = TABLE.query("id == 1 and frame < 40").assign(episode=0, action=1)
    assert mairl.inspect(saved(text(table.rename(columns={"id": "agent"}))))["kind"] == "demos"


@given(st.floats(1e-4, 1e4), st.floats(-5e6, 5e6))
def test_units_and_origin_do_not_reach_the_env(scale, origin):
    walk = np.random.default_rng(0).normal(0.3, 0.1, [40, 4, 2]).cumsum(axis=0)
    found = []
    for array in (walk, scale * (walk + origin)):
        tracks = open_tracks([array])
        world = measure_world(tracks, {}, True)
        found.append(
            (tables_of(tracks, world).tables[0].position, world.acceleration, world.clearance)
        )
    np.testing.assert_equal(*found)


def test_a_short_gap_is_filled_and_a_long_one_ends_the_track():
    walk = np.arange(40.0)[:, None, None] * [[1, 0]]
    walk[3], walk[20:30] = np.nan, np.nan
    tracks = open_tracks([walk])
    found = tables_of(tracks, measure_world(tracks, {"held_out": 0}, True)).tables[0]
    assert found.first.tolist() == [0] * 20 + [20] * 10
    assert np.flatnonzero(found.seen == 0).tolist() == [3] and 3 not in found.starts
    assert set(np.diff(found.position[:20, 0])) == {1024}
