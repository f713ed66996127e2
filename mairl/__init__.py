"""Multi-agent imitation learning. The names here are the whole public interface."""

from mairl.agent import Agent
from mairl.api import (
    Population,
    compare,
    envs,
    evaluate,
    evolve,
    expert,
    imitate,
    inspect,
    load_policy,
    load_reward,
    make_demos,
    parallel_env,
    record,
    render,
    resume,
)
from mairl.errors import MairlError, MairlWarning
from mairl.evolution.descriptors import Descriptor
from mairl.evolution.elites import MapElites
from mairl.report.results import Comparison, Run, Sweep, Video
from mairl.report.returns import Evaluation
from mairl.reward import Reward
from mairl.scenario import Scenario
from mairl.stages import Disc
from mairl.sweeps import sweep
from mairl.tester import ModularTester, Tester
from mairl.version import __version__

__all__ = [
    "Agent",
    "Comparison",
    "Descriptor",
    "Disc",
    "Evaluation",
    "MairlError",
    "MairlWarning",
    "MapElites",
    "ModularTester",
    "Population",
    "Reward",
    "Run",
    "Scenario",
    "Sweep",
    "Tester",
    "Video",
    "__version__",
    "compare",
    "envs",
    "evaluate",
    "evolve",
    "expert",
    "imitate",
    "inspect",
    "load_policy",
    "load_reward",
    "make_demos",
    "parallel_env",
    "record",
    "render",
    "resume",
    "sweep",
]
