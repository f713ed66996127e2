"""Multi-agent imitation learning. Only the names in `mairl.__all__` are public.

Each command of `mairl --help` is a function here, with its options as keywords. `expert`,
`imitate`, `evolve`, `resume` and `sweep` train; `evaluate`, `render` and `compare` measure; and
`record`, `Recorder`, `make_demos` and `inspect` handle demonstrations. `simulate` continues tracks.
`load_policy` and `export` take a policy elsewhere. Bad input raises `MairlError`.

For methods of your own, subclass `Adversarial`, `Bc` or `Algorithm`, `Learner`, `Env` or `Reader`.

Example:
    run = mairl.imitate("simple_spread", algo="airl")
    mairl.compare(run, "expert", demos="simple_spread", out="report")
"""

from mairl.algorithms.adversarial import Adversarial
from mairl.algorithms.airl import Airl
from mairl.algorithms.algorithm import Algorithm
from mairl.algorithms.bc import Bc
from mairl.algorithms.codail import Codail, Ncdail
from mairl.algorithms.dagger import Dagger
from mairl.algorithms.gail import Gail
from mairl.algorithms.learners.acktr import Acktr
from mairl.algorithms.learners.learner import Learner
from mairl.algorithms.learners.ppo import Ppo
from mairl.algorithms.learners.td3 import Td3
from mairl.algorithms.mack import Mack
from mairl.algorithms.optimizers.adam import Adam
from mairl.algorithms.optimizers.kfac import Kfac
from mairl.algorithms.optimizers.optimizer import Optimizer
from mairl.algorithms.phases import Phase
from mairl.algorithms.variety import Variety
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
from mairl.config.parts import option
from mairl.data.readers.reader import Reader
from mairl.environments.base import Env
from mairl.environments.own import env_spec
from mairl.environments.particles.discs import Disc
from mairl.environments.scenario import Scenario
from mairl.errors import MairlError, MairlWarning
from mairl.evaluation.prediction import Prediction
from mairl.evaluation.report.results import Comparison, Simulation, Sweep, Video
from mairl.evaluation.report.returns import Evaluation
from mairl.evaluation.tester import ModularTester, Tester
from mairl.evaluation.tracks.errors import TrackEvaluation
from mairl.evolution.descriptors import Descriptor
from mairl.evolution.map_elites import MapElites
from mairl.policies.agent import Agent
from mairl.storage.exports import Export
from mairl.sweeps.command import sweep
from mairl.training.result import Run
from mairl.version import __version__

__all__ = [
    "Acktr",
    "Adam",
    "Adversarial",
    "Agent",
    "Airl",
    "Algorithm",
    "Bc",
    "Codail",
    "Comparison",
    "Dagger",
    "Descriptor",
    "Disc",
    "Env",
    "Evaluation",
    "Export",
    "Gail",
    "Kfac",
    "Learner",
    "Mack",
    "MairlError",
    "MairlWarning",
    "MapElites",
    "ModularTester",
    "Ncdail",
    "Optimizer",
    "Phase",
    "Population",
    "Ppo",
    "Prediction",
    "Predictor",
    "Reader",
    "Recorder",
    "Reward",
    "Run",
    "Scenario",
    "Simulation",
    "Sweep",
    "Td3",
    "Tester",
    "TrackEvaluation",
    "Variety",
    "Video",
    "__version__",
    "compare",
    "env_spec",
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
    "option",
    "parallel_env",
    "record",
    "render",
    "resume",
    "simulate",
    "sweep",
]
