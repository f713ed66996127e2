import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
import shapely
import tensorflow as tf
from synthetic_tracks import CORNER, corner, fish, plaza

import mairl
from mairl.data.reading import Reading
from mairl.data.tracks import areas, ways
from mairl.data.tracks.files import open_tracks
from mairl.data.tracks.world import measure_world
from mairl.environments.tracks.spec import World
from mairl.environments.tracks.walls import Walls
from mairl.evaluation.tracks import errors, rewards, simulation, statistics, windows
from mairl.policies.stored import read_policy

PILLAR = shapely.from_wkt(CORNER) - shapely.box(4, 1, 5, 2)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("simulation") / "corner"
    small = {"steps": 768 * 20, "long_run": 8, "samples": 2, "hidden": (32, 32)}
    return mairl.imitate(corner(300), map=CORNER, out=out, **small).path


@pytest.fixture(scope="module")
def fresh():
    return corner(100, seed=1)


def simulate(run, table, **options):
    options = {"start": table.frame.min(), "steps": 180, "map": CORNER} | options
    return pd.read_csv(mairl.simulate(run, table, out="out.csv", force=True, **options))


def moves(rows):
    by_id = rows.sort_values(["id", "frame"])
    ends = by_id[["x", "y"]].to_numpy()
    return shapely.linestrings(np.stack([ends[:-1], ends[1:]], 1)[np.diff(by_id.id) == 0])


@pytest.mark.parametrize("area", [shapely.from_wkt(CORNER), PILLAR], ids=["trained", "other"])
def test_agents_arrive_as_recorded_go_round_the_walls_and_leave(run, fresh, area):
    rows = simulate(run, fresh, map=area)
    first, recorded = (each.groupby("id").first() for each in (rows, fresh))
    late = recorded.frame > fresh.frame.min()
    np.testing.assert_allclose(first[late], recorded[late], atol=1e-4)
    assert shapely.contains(area, moves(rows)).all()
    last = rows.groupby("id").last()
    assert ((last.frame < 170) & (last.y > 10)).mean() > 0.9  # the run is short
    assert shapely.length(moves(rows)).max() < 1.25 * shapely.length(moves(fresh)).max()


def test_of_the_future_only_arrivals_and_exits_are_read(run, fresh):
    by_id = fresh.groupby("id").frame
    is_later = (fresh.frame > 30) & (fresh.frame > by_id.transform("min"))
    is_midway = is_later & (fresh.frame < by_id.transform("max")) & fresh.x.between(2, 9)
    other = fresh.assign(y=fresh.y.where(~is_midway, 3 - fresh.y))
    assert is_midway.sum() > 100
    pd.testing.assert_frame_equal(*(simulate(run, each, start=30) for each in (fresh, other)))


def test_with_no_map_a_school_keeps_to_its_area_and_its_lost_fish_return(run):
    school = fish(60, 10) / 30
    school[20:23, 0] = np.nan
    paths = np.load(mairl.simulate(run, school, start=20, steps=200, out="school.npy"))
    assert np.isnan(paths[:2, 0]).all() and not np.isnan(paths[5:]).any()
    covered = shapely.multipoints(school[~np.isnan(school[..., 0])]).convex_hull
    assert shapely.contains_xy(covered.buffer(0.3), *paths[5:].T).all()


def test_a_prediction_stops_at_a_wall(run):
    history, predictor = [[[x, 1.5]] for x in np.arange(0, 3.6, 0.45)], mairl.load_policy(run)
    shut = shapely.box(-1, 0, 4, 3)
    assert predictor.predict(history, samples=3, map=shut)[..., 0].max() < 4
    assert predictor.predict(history, samples=3)[..., 0].max() > 5


def test_no_move_passes_a_wall():
    rng, world = np.random.default_rng(0), World()
    floor = ways.map_floor(PILLAR.wkt, world)
    place = floor.inside(rng.uniform(0, 14, [2000, 2])).astype(np.float32)
    walls, moved = Walls(*ways.areas_of([floor]).walls[:, 1]), 0
    for scale in (0.05, 0.5, 3, 20) * 3:
        move = walls.after(place).allow(tf.constant(rng.normal(0, scale, place.shape), tf.float32))
        line = np.stack([place, place := place + move.numpy()], 1)[move.numpy().any(axis=1)]
        assert shapely.contains(floor.shape, shapely.linestrings(line)).all()
        moved += len(line)
    assert moved > 12_000


@pytest.mark.parametrize(
    ("table", "exits"), [(corner(200), 1), (plaza(400), 4), (fish(200, 20), 0)]
)
def test_exits_are_where_the_recorded_agents_leave(table, exits):
    [tracks] = open_tracks([table])
    area = areas.area_of(tracks, measure_world([tracks], {}, True))
    assert exits <= len(area.exits) <= 2 * exits and area.shape is not None


def test_a_flock_that_travels_on_has_no_walls():
    [tracks] = open_tracks([np.arange(40)[:, None, None] + np.array([[0, 0], [3, 0], [0, 3]])])
    assert areas.area_of(tracks, measure_world([tracks], {}, True)).shape is None


def test_the_measures_over_time_by_hand():
    # Six walk up at 2 a frame, one after another, for 3 steps. A seventh walks right, throughout.
    rows = [(2 * (i + t), i, 0, 4 * t) for i in range(6) for t in range(3)]
    rows += [(2 * t, 9, 100 + 2 * t, 0) for t in range(8)]
    [tracks] = open_tracks([pd.DataFrame(rows, columns=["frame", "id", "x", "y"])])
    left = tracks.ids[np.unique(tracks.agent)] != "9"
    found = statistics.measure(tracks, left, range(8), 4.5)
    polarisation = (2 * 2**0.5 / 2 + 5 * 5**0.5 / 3) / 7
    expected = [26 / 8, (12 * 2 + 7) / 19, 4, polarisation, 16 / 26, 6, 0.8 * 6 / 8]
    assert list(found.values()) == pytest.approx(expected)


def test_the_joint_errors_take_one_sample_for_a_whole_window():
    [tracks], still = (
        open_tracks([np.ones([4, 1, 1]) * [[0, 0], [9, 0]]]),
        windows.Protocol(2, 2, 2),
    )
    [batch] = windows.batches([windows.windows_of(tracks, still)], still)
    off = np.array([[9, 9], [1, 5], [3, 2]])[:, None, :, None] * [[[[0, 1]], [[0, 2]]]]
    found = errors.measure_errors([(batch, batch.future + off)], still)
    assert (found.min_ade, found.jade, found.min_fde, found.jfde) == (2.25, 3.75, 3, 5)


def test_evaluate_sets_a_simulation_beside_the_recording_and_names_files_trained_on(run, fresh):
    fresh.to_csv("fresh.csv", index=False)
    corner(300).query("frame < 40").assign(frame=lambda x: x.frame + 7).to_csv("cut.csv")
    found = mairl.evaluate(run, tracks=["fresh.csv", "cut.csv"], map=CORNER, samples=2)
    assert found.trained_on == ["cut.csv"] and "trained on cut.csv" in str(found)
    own, recorded = (found.simulations[0][each] for each in ("simulation", "recording"))
    for name in "speed", "time_in_scene", "flow":
        assert own[name] == pytest.approx(recorded[name], rel=0.25)
    assert len(own["over_time"]["speed"]) == len(found.simulations[0]["frames"]) == 10


def test_the_reward_is_drawn_with_ahead_to_the_right_and_no_walls(run, fresh, monkeypatch):
    stored, alone = read_policy(run), fresh[fresh.id == fresh.id[len(fresh) // 2]]
    [tracks] = open_tracks([alone], Reading(map=CORNER))
    moment = simulation.moment_at(tracks, 9, 1, 0)
    assert np.ptp(rewards.pictures_of(stored, moment).neighbour[0]) > 0
    ahead = rewards.world_of(stored.env.args).own_columns  # the nearest neighbour's first column
    monkeypatch.setattr(rewards, "reward_of", lambda _: lambda batch: batch.obs[0][..., ahead])
    (near, _), (by_place, extent), _ = rewards.pictures_of(stored, moment)
    assert (np.diff(near, axis=1) > 0).all()
    assert extent == pytest.approx((0, 13, 0, 13), abs=0.01)
    assert np.isnan(by_place[-1, 0]) and not np.isnan(by_place[0, -1])


def test_a_long_video_has_the_walls(run, fresh):
    mairl.render(fresh, run, map=CORNER, steps=30, size=64, frames_per_step=1, out="long.mp4")
    last = imageio.imread("long.mp4", plugin="FFMPEG")[-1].astype(int)
    assert abs(last[28, 20] - 215).max() < 12 and abs(last[28, 64 + 20] - 215).max() < 12


def test_a_map_that_stops_short_of_the_exit_lets_nobody_out(run, fresh):
    closed = shapely.from_wkt(CORNER) & shapely.box(-99, -99, 99, 8)
    with pytest.warns(mairl.MairlWarning, match="no way to where the tracks end"):
        rows = simulate(run, fresh, map=closed)
    assert (rows.groupby("id").frame.max() == rows.frame.max()).all()


def test_a_few_lost_tracks_do_not_move_the_exit():
    table = corner(300)
    is_lost = table.id.isin(table.id.unique()[5:25:5]) & (table.y > table.y.max() - 2.5)
    found = (open_tracks([each])[0] for each in (table, table[~is_lost]))
    clean, lost = (np.vstack(areas.find_exits(x, measure_world([x], {}, True))[0]) for x in found)
    assert lost[:, 1].min() > clean[:, 1].min() - 0.5


def test_a_map_in_units_ten_times_too_small_is_doubted(fresh):
    large = shapely.transform(shapely.from_wkt(CORNER), lambda x: 10 * x)
    with pytest.warns(mairl.MairlWarning, match="times as wide"):
        mairl.inspect(fresh, map=large)


@pytest.mark.parametrize(("lanes", "exits"), [(range(15), 1), ([0, 1, 2, 12, 13, 14], 2)])
def test_a_wide_door_is_one_exit_and_two_doors_are_two(lanes, exits):
    starts = [(start, lane) for start in range(0, 40, 4) for lane in lanes]
    rows = [(at + t, k, lane, t) for k, (at, lane) in enumerate(starts) for t in range(20)]
    [tracks] = open_tracks([pd.DataFrame(rows, columns=["frame", "id", "x", "y"])])
    assert len(areas.find_exits(tracks, measure_world([tracks], {}, True))[0]) == exits
