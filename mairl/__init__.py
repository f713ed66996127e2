"""Multi-agent imitation learning. The names here are the whole public interface."""

from mairl.api import envs, evaluate, expert, imitate, inspect, load_reward, record
from mairl.errors import MairlError, MairlWarning
from mairl.report.results import Evaluation, Run
from mairl.reward import Reward
from mairl.version import __version__

__all__ = [
    "Evaluation",
    "MairlError",
    "MairlWarning",
    "Reward",
    "Run",
    "__version__",
    "envs",
    "evaluate",
    "expert",
    "imitate",
    "inspect",
    "load_reward",
    "record",
]
