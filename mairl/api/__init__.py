"""The verbs. Each checks all of its input first, and only then loads TensorFlow."""

from mairl.api.evolution import Population, evolve
from mairl.api.inspection import envs, inspect, make_demos
from mairl.api.policies import evaluate, load_policy, load_reward, parallel_env, record
from mairl.api.reports import compare, render
from mairl.api.resumption import resume
from mairl.api.training import expert, imitate

__all__ = [
    "Population",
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
]
