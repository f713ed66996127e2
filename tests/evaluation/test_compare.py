import csv
import json
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from conftest import FIXTURES, ORIGINAL_PICKLE
from hypothesis import given
from hypothesis import strategies as st
from tiny import choose_episodes

import mairl
from mairl import MairlError, MairlWarning
from mairl.data.demo_files import open_demos, read_demos
from mairl.data.demos import concatenate
from mairl.data.formats import write_demos
from mairl.environments.registry import shipped_demos, shipped_policy
from mairl.evaluation.comparison import entries, measurement, tables, views, writer
from mairl.evaluation.comparison.densities import shown_columns
from mairl.evaluation.comparison.plan import CompareOptions, make_plan
from mairl.evaluation.comparison.results import Result, estimate, method_columns
from mairl.evaluation.comparison.views import KlReference, choose_view
from mairl.evaluation.report import densities, markup, plots
from mairl.storage import archives

ENV = "simple_speaker_listener"


def variant(run, name, env_args=None, **settings):
    """A copy of a run that claims other settings, with few snapshots to evaluate."""
    shutil.copytree(run, name)
    for path in Path(name).glob("snapshots/*"):
        if int(path.stem[7:]) % 30:
            path.unlink()
    for path in Path(name).glob("*/update-*.npz"):
        _, kind, header, arrays = archives.read_archive(path)
        header["settings"] |= settings
        header["changed"] += settings
        header["env_args"] |= env_args or {}
        archives.write_archive(path, kind, header, arrays)
    return Path(name)


def planned(*policies, demos=ORIGINAL_PICKLE, demonstrator=None, held_out=False, args=None):
    options = CompareOptions(100, 0, "normalized", held_out)
    return make_plan(policies, open_demos([demos]), demonstrator, None, args or {}, options)


@pytest.fixture(scope="module")
def compared(gail_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    runs = [
        variant(gail_run, folder / "=1+1", seed=1),
        variant(gail_run, folder / "<b>_x", seed=2),
        variant(gail_run, folder / "busy", d_iters=2, ent_coef=0.0),
    ]
    options = {"demos": ORIGINAL_PICKLE, "episodes": 250, "out": folder / "out"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "VIDEO_EPISODES", 1)
        return mairl.compare(runs, "expert", **options)


def read_csv(comparison, name):
    with (comparison.path / name).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("name", "leading", "algos"),
    [
        (
            f"all_result_{ENV}_200_60.csv",
            "env_name,algo,seed,epoch,traj_limitation,mean_sum_reward,agent0,agent1,",
            ["expert", "gail", "gail", "gail", "shipped_expert", "random"],
        ),
        (
            f"kl_{ENV}_200_60.csv",
            "env_name,algo,seed,epoch,num_trajs,traj_limitation,total_kl,kl_agent1,floor,",
            ["gail", "gail", "gail", "shipped_expert", "random"],
        ),
        (
            f"curve_data_{ENV}_200.csv",
            "algo,seed,epoch,episodes,num_trajs,traj_limitation,mean_sum_reward,agent0,agent1,",
            ["gail"] * 9,
        ),
        (
            f"hyper_result_{ENV}_200_60_2-1-0.0.csv",
            "env_name,algo,seed,epoch,traj_limitation,d,g,ent_coef,mean_sum_reward,agent0,agent1,",
            ["gail"],
        ),
    ],
)
def test_the_csvs_have_the_originals_names_and_columns(compared, name, leading, algos):
    assert (compared.path / name).read_text().startswith(leading)
    rows = read_csv(compared, name)
    assert [row["algo"] for row in rows] == algos
    for row in rows:
        ours, expert, random = (
            float(row[f"{k}mean_sum_reward"]) for k in ("", "expert_", "random_")
        )
        assert float(row["score"]) == pytest.approx((ours - random) / (expert - random), abs=1e-5)
        assert "summed over agents" in row["units"]


def test_the_figures_are_those_of_evaluate(compared, gail_run):
    expert, first = compared.returns[:2]
    assert [expert["agent0"], expert["agent1"]] == mairl.inspect(ORIGINAL_PICKLE)["returns"]
    found = mairl.evaluate(gail_run, episodes=250)
    assert (first["agent1"], first["stderr_agent1"]) == (found.returns[1], found.stderr[1])
    assert first["mean_sum_reward"] == sum(found.returns)
    assert [(row["epoch"], row["steps"]) for row in compared.curves[:3]] == [
        (0, 0), (30, 6000), (60, 12_000)
    ]  # fmt: skip
    start = mairl.evaluate(gail_run.path / "snapshots/update-0000000.npz", episodes=250)
    assert compared.curves[0]["agent0"] == start.returns[0]


def test_the_kl_of_a_small_pickle_is_relative_and_says_that_it_is_mostly_noise(compared):
    *_, expert, random = compared.kl
    assert random["total_kl"] > expert["total_kl"] and "mostly noise" in str(compared)
    assert expert["total_kl"] == pytest.approx(expert["floor"], rel=0.25)
    assert random["outside"] > expert["outside"]
    assert (expert["over"], expert["num_trajs"]) == ("positions relative to the landmarks", 2)
    assert "relative to the landmarks" in (compared.path / f"kl_{ENV}_200_60.md").read_text()


def test_every_table_stands_alone(compared):
    written = [*compared.path.glob("*.md"), *compared.path.glob("*.tex")]
    assert len(written) == 8
    for path in written:
        for part in ("per agent, not summed", "expert", "random", "score", "are not held out"):
            assert part in path.read_text(), path


def test_plots_and_the_report(compared):
    assert sorted(path.name for path in compared.path.iterdir()) == compared.files
    methods = ["expert", "gail", "gail-d_iters=2-ent_coef=0.0", "shipped_expert", "random"]
    pdfs = [f"interactions_{m}_{ENV}_200_60{end}.pdf" for m in methods for end in ("", "_agent1")]
    assert {name for name in compared.files if name.endswith(".pdf")} == {
        *pdfs,
        f"curves_{ENV}_200.pdf",
        "densities.pdf",
    }
    assert all((compared.path / name).read_bytes().startswith(b"%PDF") for name in pdfs)
    page = (compared.path / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="([^;"]*)', page)
    assert sorted(sources) == ["data:,", *["data:image/png"] * 12, "data:video/mp4"]
    assert json.loads(json.dumps(compared.to_json(), allow_nan=False))["kl"] == compared.kl


def test_a_runs_name_stays_text(compared):
    stem = f"all_result_{ENV}_200_60"
    assert [row["run"] for row in read_csv(compared, f"{stem}.csv")[1:3]] == ["'=1+1", "<b>_x"]
    assert r"\textless{}b\textgreater{}\_x" in (compared.path / f"{stem}.tex").read_text()
    assert r"&lt;b&gt;\_x" in (compared.path / f"{stem}.md").read_text()
    page = (compared.path / "report.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;_x" in page


@given(st.text() | st.text("=+-@<>&_|\\[]{}%$#^~*`'\",\n\t b"))
def test_any_text_stays_in_its_cell(text):
    table = markup.Table(text, ["a", "b"], [[[text, "1"]]], 1, [text])
    _, (cell, _) = csv.reader(markup.csv_text([{"a": text, "b": -1.0}]).splitlines())
    assert not cell.lstrip().startswith(tuple("=+-@")) and cell.endswith(markup.printable(text))

    def tags(table):
        found, parser = [], HTMLParser()
        parser.handle_starttag = lambda tag, _: found.append(tag)
        parser.feed(markup.html_table(table))
        return found

    def structure(table):
        latex = re.sub(
            r"\\text[a-z]+\{\}|\\[#$%&_{}]|\{[][*`']\}|\$\\pm\$|(?<=-)\{\}", "", markup.latex(table)
        )
        markdown = re.sub(r"\\.", "", markup.markdown(table))
        return re.findall(r"[\\{}$&#%^_~\n]", latex), re.findall(r"[|<*`\n]", markdown), tags(table)

    assert structure(table) == structure(markup.Table("x", ["a", "b"], [[["x", "1"]]], 1, ["x"]))


def test_seeds_are_grouped_with_an_interval_and_a_repeated_seed_counts_once():
    def results(*seeds):
        return [Result(entries.Entry("run", "bc", "bc", seed, None), None) for seed in seeds]

    def by_seed(result):
        return float(result.entry.seed)

    mean, low, high = estimate(results(*range(100)), by_seed)
    assert mean == 49.5 and high - low == pytest.approx(2 * 1.96 * np.std(range(100)) / 10, rel=0.1)
    assert estimate(results(1, 1, 1, 3), by_seed) == (2, 1, 3)
    assert estimate(results(5, 5), by_seed) == (5, None, None)
    table = tables.seed_table("", results(1, 3), [tables.TableColumn("x", by_seed, ".0f")], [])
    assert [row[3] for row in table.rows] == ["1", "3", "2", "[1, 3]"]


def test_methods_are_told_apart_by_settings_and_epoch_and_named_briefly(gail_run):
    runs = [variant(gail_run, f"{group}/s", seed=s) for group, s in (("a", 2), ("b", 1))]
    early = runs[0] / "snapshots/update-0000030.npz"
    plan = planned(*runs, "a/../a/s", early, variant(gail_run, "c/s", lr=0.1))
    assert [(each.method, each.name) for each in plan.entries] == [
        ("gail epoch=60", "b/s"),
        ("gail epoch=60", "a/s"),
        ("gail epoch=30", "a/s/snapshots/update-0000030.npz"),
        ("gail lr=0.1", "c/s"),
    ]
    assert plan.epoch == 60 and set(plan.overlap.values()) == {"trained on"}
    assert list(entries.slugs(["a/B", "a b"]).values()) == ["a-b", "a-b-2"]


def test_held_out_episodes(gail_run):
    with pytest.raises(MairlError, match=r"every episode.*--demonstrator"):
        planned(gail_run, held_out=True)
    old, new = (
        read_demos(ORIGINAL_PICKLE),
        choose_episodes(read_demos(shipped_demos(ENV)), 5, None, 0),
    )
    write_demos(Path("both.pkl"), concatenate([old, replace(new, scene={}, final_obs=None)]))
    assert planned(gail_run, demos="both.pkl").overlap == {"run": "partly trained on"}
    plan = planned(gail_run, demos="both.pkl", held_out=True)
    assert (
        plan.overlap == {"run": "held out"} and plan.demos.lengths.tolist() == new.lengths.tolist()
    )

    copied = shutil.copy(mairl.inspect(gail_run)["checkpoint"], "copy.npz")
    assert planned(copied).overlap == {"copy.npz": "unknown"}
    with pytest.raises(MairlError, match="is unknown"):
        planned(copied, held_out=True)


@pytest.mark.parametrize("options", [{"demonstrator": "expert"}, {"demos": ENV, "held_out": True}])
def test_a_demonstrator_gives_absolute_positions_and_new_episodes(gail_run, options):
    results = measurement.measure(
        planned(gail_run.path / "snapshots/update-0000060.npz", **options)
    )
    assert results.plan.view.absolute and results.reference.size == 100
    assert "new episodes" in tables.overlap_note(results) and not results.curves
    assert results.expert.evaluation == mairl.evaluate("expert", env=ENV, episodes=100)
    assert 0 < results.expert.kl.values[0] < results.random.kl.values[0]


def test_a_demonstrator_that_did_not_make_the_file_is_refused():
    with pytest.raises(MairlError, match="random cannot have made simple_push"):
        measurement.measure(planned("random", demos="simple_push", demonstrator="random"))


def test_longer_episodes_do_not_lower_the_kl():
    demos = read_demos(shipped_demos("simple_spread"))
    view = choose_view(demos, None, fresh=False)
    clouds = view.clouds(demos)
    reference, others = KlReference(view, clouds[:40], 100, "normalized", 0), clouds[40:]
    joined = [views.join_clouds(others[start : start + 4]) for start in range(0, 160, 4)]
    plain, long = (reference.measure(each).values[0] for each in (others, joined))
    assert long == pytest.approx(plain, rel=0.15)


def test_seeds_are_grouped_by_the_content_of_their_demonstrations(gail_run):
    runs = [variant(gail_run, name, seed=seed) for seed, name in enumerate("abc")]
    for run, change in zip(
        runs[1:], ({"name": "copy.pkl"}, {"name": "x", "sha256": "0"}), strict=True
    ):
        manifest = json.loads((run / "run.json").read_text())
        manifest["demos"] |= change
        (run / "run.json").write_text(json.dumps(manifest))
    methods = [each.method for each in planned(*runs).entries]
    assert methods == ["gail demos=copy.pkl", "gail demos=copy.pkl", "gail demos=x"]


def test_relative_positions_are_the_same_from_a_pickle_and_from_play():
    demos = choose_episodes(read_demos(shipped_demos("simple_push")), 4, None, 0)
    write_demos(Path("a.pkl"), demos)
    pickled = read_demos(Path("a.pkl"))
    view = choose_view(pickled, None, fresh=False)
    told = view.clouds(pickled)
    np.testing.assert_allclose(view.clouds(demos), told, atol=1e-5)
    np.testing.assert_allclose(told[0][0][:49], -demos.obs[0][1:50, 4:6], atol=1e-5)
    assert KlReference(view, told[:1], 100, "normalized", 0).floor is None


def test_chosen_features_are_taken_jointly_if_two_and_otherwise_apart():
    demos = read_demos(shipped_demos(ENV))
    by_name = choose_view(demos, "listener_0:2, 1:3", fresh=False)
    assert by_name.agents == [1] and by_name.is_joint
    np.testing.assert_array_equal(views.join_clouds(by_name.clouds(demos))[0], demos.obs[1][:, 2:4])
    everyone = choose_view(demos, [0, 7], fresh=False)
    assert [len(each) for each in everyone.columns] == [1, 2] and not everyone.is_joint
    for bad, message in [
        ("11", "at most 10"),
        ("nobody:1", "unknown agent"),
        (lambda obs, agent: 1, "gave shape"),
    ]:
        with pytest.raises(MairlError, match=message):
            choose_view(demos, bad, fresh=False)


def test_a_function_gives_features_and_their_plots(monkeypatch):
    monkeypatch.setattr(writer, "write_video", lambda *_: "")
    found = mairl.compare(
        "expert", demos=ENV, episodes=100, features=lambda obs, agent: 50 * obs[:, :2]
    )
    expert, random = found.kl
    assert (
        expert["over"] == "the chosen features" and random["kl_agent1"] > 1.5 * expert["kl_agent1"]
    )
    assert sum(name.startswith("interactions") for name in found.files) == 6


@pytest.mark.parametrize("kept", [slice(4), "one step"])
def test_demonstrations_without_rewards_give_unavailable(episodes, pickled, without_pictures, kept):
    chosen = episodes[kept] if kept != "one step" else [e for e in episodes if len(e["ac"][0]) == 1]
    name = pickled([{"ob": each["ob"], "ac": each["ac"]} for each in chosen])
    found = mairl.compare("random", demos=name, episodes=10)
    assert found.path == Path("reports", ENV)
    expert, random = read_csv(found, f"all_result_{ENV}_{len(chosen)}_0.csv")
    assert {expert["mean_sum_reward"], expert["agent0"], random["score"]} == {"unavailable"}
    assert float(random["agent0"]) < 0 and "hold no rewards" in str(found)
    assert (found.kl[0]["total_kl"] is None) == (kept == "one step")


def test_opponents_get_gaps_and_the_original_formula_is_named(without_pictures):
    found = mairl.compare("expert", demos="simple_push", num_trajs=50, kl_formula="original")
    expert, random = found.returns
    assert random["score"] is None and "agent gap" in str(found)
    assert random["gap_agent1"] == random["agent1"] - expert["agent1"]
    assert [row["algo"] for row in found.kl] == ["expert", "random"]
    usual = mairl.compare("expert", demos="simple_push", num_trajs=50)
    assert found.kl[1]["total_kl"] < usual.kl[1]["total_kl"] and "original formula" in str(found)


def test_returns_under_other_rules_are_left_out(without_pictures):
    with pytest.warns(MairlWarning, match="end early"):
        found = mairl.compare("random", demos=ORIGINAL_PICKLE, env_arg="early_end=0", episodes=5)
    assert found.returns[0]["mean_sum_reward"] is None and "raises every KL" in str(found)


def test_bad_input_is_refused_before_the_work(gail_run, monkeypatch):
    monkeypatch.setattr(measurement, "measure", pytest.fail)
    endless = variant(gail_run, "endless", env_args={"early_end": False})
    for policies, message in [
        ([gail_run, shipped_policy("simple_tag")], "simple_tag, not for simple_speaker_listener"),
        ([gail_run, endless], "--env-arg early_end=true"),
        ([], "empty"),
    ]:
        with pytest.raises(MairlError, match=message):
            mairl.compare(policies, demos=ENV, out="out")
    assert not Path("out").exists()
    assert len(planned(gail_run, endless, args={"early_end": True}).entries) == 2


def test_force_replaces_a_stored_comparison_of_format_1_and_nothing_else(
    without_pictures, monkeypatch
):
    shutil.copytree(FIXTURES / "v1/comparison", "out")
    Path("out/kl_mine.csv").write_text("mine")
    before = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    options = {"demos": ORIGINAL_PICKLE, "episodes": 5, "out": "out"}
    with pytest.raises(MairlError, match="--force"):
        mairl.compare("random", **options)
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(writer, "write_video", lambda *_: 1 / 0)
        mairl.compare("random", force=True, **options)
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == before
    found = mairl.compare("random", force=True, **options)
    assert {path.name for path in Path("out").iterdir()} == {*found.files, "kl_mine.csv"}


@pytest.mark.parametrize("points", [np.full((9, 2), 5.0), np.ones((9, 2)), np.eye(2)])
def test_points_with_no_density_still_plot(points):
    assert plots.joint_plot(
        points, "blue", r"$\bad{", (plots.Axis("x"), plots.Axis("y"))
    ).pdf.startswith(b"%PDF")


def test_a_density_has_x_across_and_leaves_out_what_is_beyond_the_grid():
    image = densities.density_of(np.array([[1.02, -0.98], [9, 9]]))
    assert np.unravel_index(image.argmax(), image.shape) == (20, 60)
    assert image.sum() * (4 / densities.BINS) ** 2 == pytest.approx(0.5)


@pytest.mark.parametrize("agents", [["a"], ["pooled", "a", "b", "c"]])
def test_the_grid_of_densities_fits_a_column_and_has_one_scale(agents, monkeypatch):
    monkeypatch.setattr(densities, "export", lambda figure: figure)
    peaks = {"expert": 2, "gail": 5, r"$\bad{ " * 30: 0}
    images = {name: [peak * np.eye(3)] * len(agents) for name, peak in peaks.items()}
    figure = densities.density_grid(images, agents, densities.Frame("x", "y"))
    drawn = [image for axes in figure.axes for image in axes.images]
    assert [each.get_array().max() for each in drawn[:: len(agents)]] == [2, 5, 0]
    assert {(*each.get_clim(), *each.get_extent()) for each in drawn} == {(0, 2, -2, 2, -2, 2)}
    assert figure.get_figwidth() == pytest.approx(plots.COLUMN)


def test_the_legend_of_the_curves_names_each_method_once_and_no_seed(monkeypatch):
    monkeypatch.setattr(plots, "export", lambda figure: figure)
    curve = plots.Curve([0, 1], np.array([[0, -1, 1], [2, 1, 3]]), [([0, 1], [0, 2])] * 2)
    chart = plots.Chart("return", {"gail": curve, "_child0": curve}, 3.0, 0.0, scored=True)
    [legend] = plots.curves_plot("title", [chart, chart]).legends
    assert [each.get_text() for each in legend.texts] == ["gail", "_child0", "expert", "random"]


def test_the_grid_names_its_columns_and_keeps_the_actions_of_a_wide_observation():
    wide = [f"obs {n}" for n in range(100)]
    shown = shown_columns([["obs 0", "action 0"], [*wide, "action 0", "action 1"]])
    assert shown == [*wide[:32], "action 0", "action 1"]


def test_runs_that_stopped_early_are_seeds_of_one_method(gail_run):
    whole, short = (variant(gail_run, name, seed=n, patience=5) for n, name in enumerate("ab"))
    _, kind, header, arrays = archives.read_archive(
        last := Path(mairl.inspect(short)["checkpoint"])
    )
    for path in *short.glob("checkpoints/*"), short / "snapshots" / last.name:
        path.unlink()
    stopped = header | {"updates": 45}
    archives.write_archive(last.with_name("update-0000045.npz"), kind, stopped, arrays)
    first, second = planned(whole, short).entries
    assert (first.method, second.method, second.epoch) == ("gail", "gail", 45)

    def point(entry, value):
        return Result(entry, mairl.Evaluation(ENV, {}, ["a"], 1, [value], [0.0], 1.0))

    points = [point(first.snapshots[1], 0.0), point(first, 4.0), point(second, 2.0)]

    def mean(chosen, result, of_curves):
        return method_columns(chosen, result, "mean", lambda r: r.summed, of_curves)["method_mean"]

    assert [mean(points, each, True) for each in points] == [0, 3, 2]
    assert mean(points[1:], points[2], False) == 3
