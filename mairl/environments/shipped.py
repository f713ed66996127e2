"""The expert policies and demonstrations that ship with the package."""

from importlib.resources import files
from pathlib import Path

FOLDER = Path(str(files("mairl.experts")))


def shipped_policy(env: str) -> Path:
    return FOLDER / f"{env}-policy.npz"


def shipped_demos(env: str) -> Path:
    return FOLDER / f"{env}-demos.npz"
