"""The public functions. Each checks all of its input first, and only then loads TensorFlow."""

from mairl.api.policies import record
from mairl.api.resumption import resume

__all__ = ["record", "resume"]  # a sweep's workers look these up by name
