"""Multi-agent imitation learning. The names here are the whole public interface."""

from mairl.agent import Agent
from mairl.api import (
    compare,
    envs,
    evaluate,
    expert,
    imitate,
    inspect,
    load_policy,
    load_reward,
    record,
    render,
)
from mairl.errors import MairlError, MairlWarning
from mairl.report.results import Comparison, Evaluation, Run, Video
from mairl.reward import Reward
from mairl.tester import ModularTester, Tester
from mairl.version import __version__

__all__ = [
    "Agent",
    "Comparison",
    "Evaluation",
    "MairlError",
    "MairlWarning",
    "ModularTester",
    "Reward",
    "Run",
    "Tester",
    "Video",
    "__version__",
    "compare",
    "envs",
    "evaluate",
    "expert",
    "imitate",
    "inspect",
    "load_policy",
    "load_reward",
    "record",
    "render",
]
