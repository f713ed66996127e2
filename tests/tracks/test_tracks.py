import json
import shutil
from dataclasses import replace
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from conftest import outcome
from synthetic_tracks import fish, plaza
from test_manual import commands, run_example
from tiny import plan_imitate

import mairl
from mairl import MairlError
from mairl.cli import main
from mairl.data.tracks.files import open_tracks
from mairl.environments.factory import make_env
from mairl.environments.tracks.crowd import latents
from mairl.environments.tracks.spec import world_of
from mairl.evaluation.tracks import errors, windows
from mairl.policies.stored import read_policy
from mairl.training import tracks as training

SMALL = ["--steps", "100000", "--samples", "6", "--hidden", "32,32"]
SEED = tf.constant([1, 2])


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """The folder in which the manual's commands have run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("tracks"))
        patch.setattr("mairl.api.tracks.COMPARED_POINTS", 50_000)
        patch.setattr("mairl.api.tracks.COMPARED_CLIPS", 1)
        small = {"imitate": SMALL, "render": ["--size", "96", "--episodes", "1"]}
        for words in commands("docs/tracks.md"):
            if words[0] == "evaluate":  # a part of the file will do
                plaza(100).to_csv(words[-1], index=False)
            assert main([*words, *small.get(words[0], [])]) == 0
            Path("plaza").unlink(missing_ok=True)
    return folder


@pytest.fixture
def run(manual):
    return manual / "runs/plaza"


@pytest.fixture(scope="module")
def fresh():
    return plaza(120, seed=1)


def history_of(table, last, steps=8):
    recent = table[table.frame.between(last - steps + 1, last)]
    return np.stack([recent.pivot(index="frame", columns="id", values=x) for x in "xy"], -1)


def test_the_manual_leads_from_a_file_to_a_video_and_tables(manual, monkeypatch):
    monkeypatch.chdir(manual)
    first, *_, last = imageio.imread("plaza.mp4", plugin="FFMPEG")
    assert first.shape == (96, 192, 3) and (first != last).any()
    assert mairl.inspect("futures.csv")["scenes"] == 3
    assert Path("report/densities.pdf").read_bytes().startswith(b"%PDF")
    kl = pd.read_csv("report/kl_tracks.csv", index_col="method")
    assert list(kl) == ["positions", "speeds", "accelerations", "nearest_neighbour"]
    assert kl.accelerations["plaza"] < kl.accelerations["constant velocity"] / 2
    assert run_example("docs/tracks.md")["futures"].shape == (20, 12, 2, 2)


def test_the_default_method_learns(run, fresh):
    found = mairl.evaluate(run, tracks=fresh)
    constant = found.constant_velocity
    assert found.ade < constant["ade"] and found.min_fde < 0.6 * found.fde
    assert found.collision_rate < constant["collision_rate"]
    assert mairl.resume(run).tracks.agent_windows > 100


def test_the_measures_of_constant_velocity_by_hand():
    # The first stops after the observation. The second goes through it, and the third leaves early.
    x = np.array([[0, 1, 1, 1], [6, 5, 4, 3.1], [9, 9, 9, np.nan]]).T
    tracks = open_tracks([np.stack([x, 0 * x], -1)])[0]
    protocol = windows.Protocol(2, 2, collision_distance=0.2)
    pairs = errors.predict_batches(
        [windows.windows_of(tracks, protocol)], protocol, errors.constant_velocity
    )
    found = errors.measure_errors(pairs, protocol)
    assert (found.agent_windows, found.collision_rate, found.recorded_collision_rate) == (2, 1, 0)
    assert (found.ade, found.fde) == pytest.approx([(1.5 + 0.05) / 2, (2 + 0.1) / 2])


def test_nothing_after_the_observed_steps_reaches_a_prediction(run, fresh):
    """Not even who stays, who comes, or where a point was that is lost in the last step."""
    clip = fresh[fresh.frame.between(60, 79)]
    clip = clip[(clip.frame != 67) | (clip.id != clip[clip.frame == 67].id.min())]
    stays = clip.groupby("id").size().idxmax()
    other = clip[(clip.frame <= 67) | (clip.id == stays)].copy()
    other.loc[other.frame > 67, ["x", "y"]] += 3
    other.loc[-1] = 68, 999, 8, 5
    stored, protocol, found = read_policy(run), windows.Protocol(8, 12), []
    for table in (clip, other):
        chosen = windows.windows_of(open_tracks([table])[0], protocol)
        [(_, paths)] = errors.predict_batches(
            [chosen], protocol, errors.make_predictor(stored.env, stored, 20, 0)
        )
        found.append(paths)
    assert found[0].shape[2] > 3
    np.testing.assert_equal(*found)


def test_a_prediction_follows_the_origin_the_axes_and_the_order(run, fresh):
    history, turn = history_of(fresh, 70), np.array([[0.6, 0.8], [-0.8, 0.6]])
    history = history[:, ~np.isnan(history[-2, :, 0])]  # one point alone gives no heading
    history[3:5, 2] = history[-1, 3] = np.nan
    predictor = mairl.load_policy(run)
    found = predictor.predict(history, 30, det=True)
    moved = predictor.predict(history[:, ::-1] @ turn + 5e6, 30, det=True)
    np.testing.assert_allclose((moved[:, :, ::-1] - 5e6) @ turn.T, found, atol=0.01)
    assert (np.isnan(found).any(axis=(0, 1, 3)) == np.isnan(history[-1, :, 0])).all()


def test_a_sample_is_a_joint_future(run):
    alone = np.arange(8)[:, None, None] * [[0.4, 0]]
    predictor = mairl.load_policy(run)
    met = predictor.predict(np.concatenate([alone, [9, 0.05] - alone], 1), det=True)
    assert np.abs(met[:, :, :1] - predictor.predict(alone, det=True)).max() > 0.02
    many = predictor.predict(alone, 5, 40)
    assert len(np.unique(many[:, -1, 0], axis=0)) == 40


def test_latent_codes_are_uniform_and_cover_the_disc_evenly():
    drawn = latents(SEED, 20, (500,)).numpy()
    squares = (drawn**2).sum(-1)
    assert (np.sort((20 * squares).astype(int), axis=0) == np.arange(20)[:, None]).mean() > 0.999
    assert squares[0].mean() == pytest.approx(0.5, abs=0.05) and abs(drawn[0].mean()) < 0.05


@pytest.mark.parametrize("suffix", [".csv", ".txt", ".parquet"])
def test_a_simulation_has_the_files_own_ids_frames_and_units(run, fresh, suffix):
    table = fresh.assign(frame=10 * fresh.frame, id="=p " + fresh.id.astype(str), x=fresh.x + 5e6)
    found = mairl.simulate(run, table, steps=15, out=f"out{suffix}")
    [tracks], last = open_tracks([found]), table[table.frame == 1190].set_index("id")
    assert set(tracks.ids) == set(last.index) == set(found.agents)
    assert np.unique(tracks.frame).tolist() == list(range(1200, 1350, 10))
    gaps = tracks.position[tracks.step == 0] - last.loc[tracks.ids, ["x", "y"]].to_numpy()
    assert np.abs(gaps).max() < 1
    assert suffix == ".parquet" or "'=p" in found.path.read_text()


def test_replayed_agents_follow_the_recording_and_are_seen(run):
    walker = np.arange(20)[:, None] * [0.4, 0]
    late = np.where(np.arange(20)[:, None] < 9, np.nan, [10, 0.05] - walker)
    both = np.stack([walker, late], 1)
    found = np.load(mairl.simulate(run, both, start=7, replay=[1], det=True, out="a.npy"))
    alone = np.load(mairl.simulate(run, both, start=7, det=True, out="b.npy"))
    np.testing.assert_array_equal(found[:, 1], late[8:])
    assert np.isnan(alone[0, 1]).all() and np.abs(found[:, 0] - alone[:, 0]).max() > 0.02


def test_the_experts_actions_replay_the_recording():
    env = make_env(plan_imitate(fish(60, 10), algo="bc").env)
    env.world = replace(env.world, top_speed=100)  # which augmented tracks may pass
    batch, state = training.replay_episode(env, SEED), env.reset(SEED, training.COPIES)
    actions = tf.reshape(batch.action[0], [12, 1, -1, 2])
    for action in actions:
        state, reward, _ = env.step(state, (action,), SEED)
    assert state.stays.numpy()[..., -1].mean() > 0.5 and reward.numpy().min() > -0.01
    assert 0.6 < batch.alive.numpy().mean() < 0.9  # lost points demonstrate nothing


@pytest.mark.parametrize(
    "algo", ["gail", *(pytest.param(each, marks=pytest.mark.slow) for each in ("airl", "constant"))]
)
def test_cloning_and_the_adversarial_methods_train_with_roles_and_replay(algo, fresh):
    table = fresh.assign(team=np.where(fresh.id % 2, "odd", "even"))
    options = {"replay": 0.3, "position": True, "neighbours": 2}
    run = mairl.imitate(
        table, algo=algo, steps=3000, bc_iters=300, hidden=16, env_arg=options, network="mlp"
    )
    assert run.tracks.min_ade < run.tracks.constant_velocity["ade"]
    predictor, history = mairl.load_policy(run), history_of(fresh, 70)[:, :2]
    with pytest.raises(MairlError, match=r"roles needs one of \['even', 'odd'\]"):
        predictor.predict(history)
    one, other = (predictor.predict(history, roles=[r] * 2, det=True) for r in predictor.roles)
    assert np.nanmax(np.abs(one - other)) > 1e-4


def test_a_recording_renders_with_no_run():
    video = mairl.render(fish(10, 100), size=64, out="fish.gif")
    assert (video.panels, video.frames) == (["recording"], 19 + 12)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("imitate plaza --algo codail", "needs a fixed team"),
        ("imitate plaza --env simple_spread", "--env cannot affect tracks"),
        ("imitate plaza --recurrent", "observe=N"),
        ("imitate plaza --env-arg neighbors=3", "Did you mean 'neighbours'"),
        ("imitate plaza --timesteps-per-batch 1000", "multiple of the 12"),
        ("imitate plaza --algo bc --init RUN", "latent code"),
        ("imitate simple_spread --algo variety", "is for tracks"),
        ("imitate short.npy", "too short"),
        ("evaluate RUN", "evaluate --tracks"),
        ("evaluate RUN --tracks pixels.npy", "other units"),
        ("evaluate RUN --tracks plaza --observe 900", "Lower --observe"),
        ("evaluate expert --env simple_spread --samples 3", "no --demos or --tracks"),
        ("simulate RUN plaza --start 9999", "nearest frame with anybody is 1499"),
        ("simulate RUN plaza --replay ball", "no id or role 'ball'"),
        ("simulate RUN pixels.npy --out pixels.npy --force", "destroy the tracks"),
        ("render plaza --samples 2", "a recording alone"),
        ("export RUN", "cannot be exported"),
    ],
)
def test_bad_input_is_refused(words, message, run, capsys):
    np.save("pixels.npy", fish(30, 10))
    np.save("short.npy", fish(4, 2))
    assert main(words.replace("RUN", str(run)).split()) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


@pytest.mark.slow
def test_units_resuming_and_options_of_a_whole_run(fresh):
    def trained(name, table=fresh, **options):
        small = {"steps": 768 * 40, "samples": 3, "hidden": 8} | options
        return outcome(mairl.imitate(table, out=name, **small))

    def weights(found):
        return found["arrays"][0]["policy/actors/0/0"]

    whole = trained("metres")
    in_pixels = trained("pixels", fresh.assign(x=40 * fresh.x + 5e6, y=40 * fresh.y - 300))
    np.testing.assert_array_equal(weights(whole), weights(in_pixels))
    for option in ({"samples": 4}, {"collision_coef": 0}):
        assert (weights(trained(*option, **option)) != weights(whole)).any()
    stopped = shutil.copytree("metres", Path("stopped"))
    for path in (stopped / "evaluation.json", *sorted(stopped.glob("checkpoints/*"))[1:]):
        path.unlink()
    resumed = outcome(mairl.resume(stopped))
    np.testing.assert_equal(resumed["arrays"], whole["arrays"])
    assert json.dumps(resumed["table"]) == json.dumps(whole["table"])


def test_the_collision_distance_is_the_runs_own_in_any_unit(run, fresh):
    measured = mairl.resume(run).tracks.collision_distance
    assert mairl.evaluate(run, tracks=fresh).collision_distance == measured > 0
    metres, pixels = (
        windows.protocol_for(world_of(plan_imitate(each).env.args)).collision_distance
        for each in (fresh, fresh.assign(x=100 * fresh.x, y=100 * fresh.y))
    )
    assert pixels == pytest.approx(100 * metres)
