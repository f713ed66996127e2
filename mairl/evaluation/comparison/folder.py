"""A comparison's folder: the names of its files, and putting them in place."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mairl.errors import MairlError
from mairl.evaluation.comparison.entries import Hyper, slugs
from mairl.evaluation.comparison.plan import Plan
from mairl.storage import archives, runs
from mairl.utils import files

MANIFEST, REPORT, VIDEO = "comparison.json", "report.html", "video.mp4"


class Names:
    """The original code's file names, and ours in the same pattern."""

    def __init__(self, plan: Plan) -> None:
        short = f"{plan.env.slug}_{plan.traj_limitation}"
        long = f"{short}_{plan.epoch}"
        self.returns, self.kl = f"all_result_{long}", f"kl_{long}"
        self.curve, self.hyper = f"curve_data_{short}", f"hyper_result_{long}"
        self.columns = f"columns_{long}.csv"
        self.curve_plot = f"curves_{short}.pdf"
        self.hyper_csvs: dict[Hyper, str] = {
            each.hyper: "{}_{}-{}-{}.csv".format(self.hyper, *each.hyper)
            for each in plan.entries
            if each.hyper
        }
        methods = slugs(each.method for each in (plan.expert, *plan.entries, plan.random))
        agents = {k: "" if k is None else f"_agent{k}" for k in (None, *plan.view.agents)}
        self.densities = {
            method: {k: f"interactions_{slug}_{long}{end}.pdf" for k, end in agents.items()}
            for method, slug in methods.items()
        }
        tables = (self.returns, self.kl, self.curve, self.hyper)
        self.possible = [
            *(MANIFEST, REPORT, VIDEO, self.curve_plot, self.columns, *self.hyper_csvs.values()),
            *(stem + suffix for stem in tables for suffix in (".csv", ".md", ".tex")),
            *(name for each in self.densities.values() for name in each.values()),
        ]


def earlier_files(path: Path) -> list[str]:
    """What an earlier comparison wrote in the folder."""
    if not (path / MANIFEST).exists():
        return []
    manifest = runs.read_json(path / MANIFEST)
    archives.stamped_kind(manifest, path / MANIFEST)
    with archives.fields_of(path / MANIFEST):
        return [Path(name).name for name in manifest["files"]]


def check_folder(path: Path, names: Names, force: bool) -> None:
    files.require_writable(path)
    if path.exists() and not path.is_dir():
        raise MairlError(f"{path} is a file, and --out must be a folder. Choose another.")
    for name in names.possible:
        if (path / name).is_dir():
            raise MairlError(f"{path / name} is a folder. Choose another --out.")
        if (path / name).exists() and not force:
            raise files.already_exists(path / name)
    earlier_files(path)


@contextmanager
def staged(path: Path, names: Names, force: bool) -> Iterator[Path]:
    """A scratch folder. Once all is written there, its files replace the earlier comparison's."""
    with files.writing(path), files.scratch_in(path) as scratch:
        yield scratch
        check_folder(path, names, force)  # again, since it may have been taken meanwhile
        for name in earlier_files(path):
            if (path / name).is_file():
                (path / name).unlink()
        for written in list(scratch.iterdir()):
            written.replace(path / written.name)
