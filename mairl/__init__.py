"""Multi-agent imitation learning. Only the names in `mairl.__all__` are public.

Each command of `mairl --help` is a function here, with its options as keywords. `expert`,
`imitate`, `evolve`, `resume` and `sweep` train; `evaluate`, `render` and `compare` measure; and
`record`, `Recorder`, `make_demos` and `inspect` handle demonstrations. `simulate` continues tracks.
`load_policy` and `export` take a policy elsewhere. Bad input raises `MairlError`.

Example:
    run = mairl.imitate("simple_spread", algo="airl")
    mairl.compare(run, "expert", demos="simple_spread", out="report")
"""

from mairl.api.evolution import Population, evolve
from mairl.api.inspection import envs, inspect, make_demos
from mairl.api.policies import evaluate, export, load_policy, load_reward, parallel_env, record
from mairl.api.predictor import Predictor
from mairl.api.recorder import Recorder
from mairl.api.reports import compare, render
from mairl.api.resumption import resume
from mairl.api.reward import Reward
from mairl.api.tracks import simulate
from mairl.api.training import expert, imitate
from mairl.environments.particles.discs import Disc
from mairl.environments.scenario import Scenario
from mairl.errors import MairlError, MairlWarning
from mairl.evaluation.report.results import Comparison, Run, Simulation, Sweep, Video
from mairl.evaluation.report.returns import Evaluation
from mairl.evaluation.tester import ModularTester, Tester
from mairl.evaluation.tracks.errors import TrackEvaluation
from mairl.evolution.descriptors import Descriptor
from mairl.evolution.map_elites import MapElites
from mairl.policies.agent import Agent
from mairl.storage.exports import Export
from mairl.sweeps.command import sweep
from mairl.version import __version__

__all__ = [
    "Agent",
    "Comparison",
    "Descriptor",
    "Disc",
    "Evaluation",
    "Export",
    "MairlError",
    "MairlWarning",
    "MapElites",
    "ModularTester",
    "Population",
    "Predictor",
    "Recorder",
    "Reward",
    "Run",
    "Scenario",
    "Simulation",
    "Sweep",
    "Tester",
    "TrackEvaluation",
    "Video",
    "__version__",
    "compare",
    "envs",
    "evaluate",
    "evolve",
    "expert",
    "export",
    "imitate",
    "inspect",
    "load_policy",
    "load_reward",
    "make_demos",
    "parallel_env",
    "record",
    "render",
    "resume",
    "simulate",
    "sweep",
]
