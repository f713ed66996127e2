"""Multi-agent imitation learning. The names here are the whole public interface."""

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
from mairl.api.reward import Reward
from mairl.environments.particles.discs import Disc
from mairl.environments.scenario import Scenario
from mairl.errors import MairlError, MairlWarning
from mairl.evaluation.report.results import Comparison, Run, Sweep, Video
from mairl.evaluation.report.returns import Evaluation
from mairl.evaluation.tester import ModularTester, Tester
from mairl.evolution.descriptors import Descriptor
from mairl.evolution.map_elites import MapElites
from mairl.policies.agent import Agent
from mairl.sweeps import sweep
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
