"""What the experiments' pages have in common."""

import csv
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

RESULTS = Path(__file__).resolve().parent.parent / "results"


class EpisodeQuota:
    """A CSV file with a row for each finished run, so that an experiment can stop and go on."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self.columns = path, columns

    def rows(self) -> list[dict[str, str]]:
        if not self.path.exists():
            return []
        with self.path.open(newline="") as file:
            return list(csv.DictReader(file))

    def has(self, **cells: object) -> bool:
        return any(all(row[key] == str(cells[key]) for key in cells) for row in self.rows())

    def add(self, row: Mapping[str, str]) -> None:
        with self.path.open("a", newline="") as file:
            writer = csv.DictWriter(file, self.columns, lineterminator="\n")
            if not file.tell():
                writer.writeheader()
            writer.writerow(row)
        print(*row.values(), sep="  ", flush=True)


def markdown(rows: Sequence[Sequence[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.machine()} with TensorFlow {version('tensorflow')}"


def write_section(
    page: Path, introduction: str, order: Iterable[str], name: str, text: str
) -> None:
    """Replace one section of a page, and keep the others."""
    old = re.split(r"(?=\n## )", page.read_text() if page.exists() else "")[1:]
    sections = {each.split()[1].lower(): each for each in old}
    sections[name] = f"\n## {name.title()}\n\n{text}"
    page.write_text(introduction + "".join(sections.get(each, "") for each in order))
