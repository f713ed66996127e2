from dataclasses import replace
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
from conftest import ORIGINAL_PICKLE
from PIL import Image
from tiny import choose_episodes

import mairl
from mairl import MairlError
from mairl.data.demo_files import read_demos
from mairl.data.formats import write_demos
from mairl.data.scenes import scenes_of
from mairl.environments.registry import PAPER_ENVS, shipped_demos
from mairl.evaluation import videos
from mairl.evaluation.report import frames, video
from mairl.evaluation.report.fonts import drawable
from mairl.policies.stored import random_policy


def shipped(env, episodes=4):
    return choose_episodes(read_demos(shipped_demos(env)), episodes, None, 0)


def as_pickle(demos):
    write_demos(Path("demos.pkl"), demos)
    return read_demos(Path("demos.pkl"))


@pytest.mark.parametrize("env", PAPER_ENVS)
def test_a_pickle_gives_the_true_scene_but_for_what_it_does_not_hold(env):
    demos, particles = shipped(env), PAPER_ENVS[env].particles
    for episode, (true, told) in enumerate(
        zip(*map(scenes_of, (demos, as_pickle(demos))), strict=True)
    ):
        np.testing.assert_allclose(true.landmarks, demos.scene["landmarks"][episode], atol=1e-5)
        assert told.goals == true.goals == (demos.scene["goal"][episode],) * particles.goals
        assert true.absolute and told.absolute == (env == "simple_tag")
        expected = true if told.absolute else true.relative(particles)
        np.testing.assert_allclose(told.positions, expected.positions[:-1], atol=1e-5)
        np.testing.assert_allclose(told.landmarks, expected.landmarks, atol=1e-5)
        assert np.isnan(told.positions).any() == ("speaker" in env)


@pytest.mark.parametrize("env", ["simple_speaker_listener", "simple_tag"])
def test_a_policy_starts_where_a_recording_does(env):
    demos = as_pickle(shipped(env))
    starts = scenes_of(demos)
    played = videos.play_scenes(demos.env, random_policy(demos.env), starts, 4, 0, False)
    for recorded, scene in zip(starts, played, strict=True):
        np.testing.assert_allclose(scene.positions[0], recorded.positions[0], atol=1e-5)
        np.testing.assert_allclose(scene.landmarks, recorded.landmarks, atol=1e-5)
        assert (scene.goals, scene.absolute) == (recorded.goals, recorded.absolute)


def test_an_mp4_is_h264_and_shows_the_episodes_that_evaluate_plays(gail_run):
    made = mairl.render(gail_run, "expert", episodes=2, size=101, frames_per_step=1, seed=3)
    assert (made.path, made.panels) == (Path("simple_speaker_listener.mp4"), ["run", "expert"])
    with imageio.get_reader(made.path) as reader:
        meta, first = reader.get_meta_data(), reader.get_data(0).astype(float)
        assert reader.count_frames() == made.frames
    assert (meta["codec"], meta["pix_fmt"][:7], meta["fps"]) == ("h264", "yuv420p", 25)
    assert meta["size"] == (202, 102)
    assert first[12:90, 3:98].min() < 128
    assert np.abs(first[12:90, 3:98] - first[12:90, 104:199]).mean() < 2  # the same start
    evaluated = mairl.evaluate("expert", env=made.env, episodes=2, seed=3).returns
    assert np.mean(made.returns[1], axis=0) == pytest.approx(evaluated, rel=1e-5)


def test_a_gif_replays_a_pickle_without_rewards(episodes, pickled):
    name = pickled([{"ob": each["ob"], "ac": each["ac"]} for each in episodes[:2]], "$a^$\n.pkl")
    made = mairl.render(name, out="new/100%d it's.GIF", size=96)
    assert made.episodes == 2 and made.returns == [[None, None]]
    with Image.open(made) as gif:
        assert (gif.format, gif.size, gif.n_frames) == ("GIF", (96, 96), made.frames)
        assert (gif.info["duration"], gif.info["loop"]) == (40, 0)
    assert [path.name for path in Path("new").iterdir()] == ["100%d it's.GIF"]
    with pytest.raises(MairlError, match="--force"):
        mairl.render(name, out=made)


def test_discs_are_smooth_and_half_transparent_in_their_colours(monkeypatch):
    demos = shipped("simple_spread")
    scene = scenes_of(demos)[0]
    apart = np.array([[[-0.5, 0.5], [0.5, 0.5], [0.0, -0.6]]])
    scene = scene._replace(positions=apart, landmarks=np.array([[0.9, -0.9]] * 3))
    monkeypatch.setattr(frames, "MIN_VIEW_RADIUS", 2)
    frame = frames.Canvas(demos.env, ["a"], 400).draw([scene], 1, 0)
    assert frame.shape == (400, 400, 3) and frame[200, 20].tolist() == [255] * 3
    np.testing.assert_allclose(frame[150, 150], [172, 172, 236], atol=2)
    np.testing.assert_allclose(frame[290, 290], [64] * 3, atol=2)
    assert len(np.unique(frame[283:297, 283:297, 0])) > 4  # shades along the landmark's edge


def test_the_word_the_goal_the_step_and_the_return_are_shown():
    demos = shipped("simple_speaker_listener")
    scene = scenes_of(demos)[0]
    (panel,) = frames.Canvas(demos.env, ["mine"], 64).panels
    word = "ABC"[demos.actions[1, 0]]
    assert [caption.text for caption in panel.show(scene, 7, 2)] == [
        "mine",
        "episode 7  step 2",
        f"return per agent {scene.rewards[:2, 0].sum():.2f}",
        "goal",
        f"word: {word}",
        word,
    ]
    assert tuple(panel.rings[0].center) == tuple(scene.landmarks[scene.goals[0]])
    assert np.argmax(panel.agents[1].get_facecolor()[:3]) == scene.goals[0]
    assert frames.returns_text(demos.env, None) == "return unavailable"


def test_agents_that_leave_the_square_stay_in_view():
    demos = shipped("simple_tag")
    scene = scenes_of(demos)[0]
    fleeing = scene._replace(positions=scene.positions + np.linspace(0, 9, 51)[:, None, None])
    reach = frames.view_radii(demos.env.particles, fleeing)[:51]
    assert (reach > np.abs(fleeing.positions).max(axis=(1, 2)) + 0.075).all()
    assert reach[0] < 2 and (np.diff(reach) >= 0).all()
    canvas = frames.Canvas(demos.env, ["stays", "flees"], 64)
    canvas.draw([scene, fleeing], 1, 50)
    stays, flees = (panel.axes.get_xlim()[1] for panel in canvas.panels)
    assert stays < 3 < 9 < flees


def test_a_failure_leaves_the_old_video_and_nothing_else(monkeypatch):
    Path("old.mp4").write_text("old")
    with pytest.raises(KeyboardInterrupt), video.video_writer(Path("old.mp4")) as add:
        add(np.zeros((16, 16, 3), np.uint8))
        raise KeyboardInterrupt
    monkeypatch.setattr(video, "H264", "-frames:v 3")  # ffmpeg ends early, as on a full disk
    with pytest.raises(MairlError, match=r"cannot write old\.mp4: ffmpeg"):
        mairl.render(ORIGINAL_PICKLE, out="old.mp4", force=True, size=64, episodes=1)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("old.mp4", "old")]


def test_a_missing_ffmpeg_is_named(monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "nowhere")
    with pytest.raises(MairlError, match="videos need ffmpeg"):
        mairl.render("simple_tag")


@pytest.mark.parametrize(
    ("name", "spoil"), [("positions", lambda a: a[:, :1]), ("goal", lambda a: a + 9)]
)
def test_a_damaged_scene_is_named(name, spoil):
    demos = shipped("simple_push")
    write_demos(Path("a.npz"), replace(demos, scene=demos.scene | {name: spoil(demos.scene[name])}))
    with pytest.raises(MairlError, match=f"damaged: '{name}'"):
        mairl.render("a.npz")


def test_letters_that_the_font_lacks_are_drawn_as_their_codes():
    assert drawable("José 話") == "José <U+8A71>"
