"""The verbs. Each checks all of its input first, and only then loads TensorFlow."""

from mairl.api.describing import envs, inspect, make_demos
from mairl.api.evolving import Population, evolve
from mairl.api.learning import expert, imitate
from mairl.api.resuming import resume
from mairl.api.showing import compare, render
from mairl.api.using import evaluate, load_policy, load_reward, parallel_env, record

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
