"""Helpers for writing the pages under results/."""

import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import mairl

RESULTS = Path(__file__).resolve().parent.parent / "results"


def markdown(rows: Sequence[Sequence[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor} with mairl {mairl.__version__} and TensorFlow {version('tensorflow')}"


def write_section(
    page: Path, introduction: str, order: Iterable[str], name: str, text: str
) -> None:
    """Replace one section of a page, and keep the others."""
    old = re.split(r"(?=\n## )", page.read_text() if page.exists() else "")[1:]
    sections = {each.split()[1].lower(): each for each in old}
    sections[name] = f"\n## {name.title().replace('Mujoco', 'MuJoCo')}\n\n{text}"
    page.write_text(introduction + "".join(sections.get(each, "") for each in order))
