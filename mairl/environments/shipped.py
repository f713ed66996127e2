"""Where the experts that ship with the package lie."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
# Inside the package once installed, and beside it in a checkout.
FOLDER = PACKAGE / "experts" if (PACKAGE / "experts").is_dir() else PACKAGE.parent / "experts"


def shipped_policy(world: str) -> Path:
    return FOLDER / f"{world}-policy.npz"


def shipped_demos(world: str) -> Path:
    return FOLDER / f"{world}-demos.npz"
