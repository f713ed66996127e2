"""Helpers for writing the pages under results/."""

import ast
import hashlib
import inspect
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import mairl

RESULTS = Path(__file__).resolve().parent.parent / "results"
HEADINGS = {
    x.lower(): x for x in ("MuJoCo", "GAIL", "AIRL", "CoDAIL", "DAgger", "SMAX", "CartPole")
}


def markdown(rows: Sequence[Sequence[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor} with mairl {mairl.__version__} and TensorFlow {version('tensorflow')}"


def current_runs(folder: Path) -> Path:
    """Return the subfolder for the runs of mairl as it is now, so that no stale one is used."""
    digest = hashlib.sha256()
    for path in sorted(Path(inspect.getfile(mairl)).parent.rglob("*.py")):
        digest.update(ast.dump(ast.parse(path.read_bytes())).encode())  # comments change no run
    (found := folder / digest.hexdigest()[:8]).mkdir(parents=True, exist_ok=True)
    return found


def write_section(
    page: Path, introduction: str, order: Iterable[str], name: str, text: str
) -> None:
    """Replace one section of a page, and keep the others."""
    old = re.split(r"(?=\n## )", page.read_text() if page.exists() else "")[1:]
    sections = {each.split()[1].lower(): each for each in old}
    sections[name] = f"\n## {HEADINGS.get(name, name.title())}\n\n{text}"
    text = introduction + "".join(sections.get(each, "") for each in order)
    page.write_text(re.sub(r"(?<= )-(0\.0+)\b", r"\1", text))
