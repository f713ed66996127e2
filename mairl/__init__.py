"""Multi-agent imitation learning. The names here are the whole public interface."""

from mairl.api import envs, evaluate, expert, imitate, inspect, record
from mairl.errors import MairlError, MairlWarning
from mairl.report.results import Evaluation, Run
from mairl.version import __version__

__all__ = [
    "Evaluation",
    "MairlError",
    "MairlWarning",
    "Run",
    "__version__",
    "envs",
    "evaluate",
    "expert",
    "imitate",
    "inspect",
    "record",
]
