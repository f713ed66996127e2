"""TensorFlow's names, each looked up when it is used.

TensorFlow takes seconds to import. Through this module, a file can hold both the options that are
checked before any work and the code that runs afterwards.
"""

from typing import Any

from mairl.utils.device import start_tensorflow

Tensor = Any  # for annotations, which are evaluated on import


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name != "__internal__":  # as tools that inspect modules ask for
        raise AttributeError(name)
    return getattr(start_tensorflow(), name)
