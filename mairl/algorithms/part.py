"""What every part of a training run is given."""

from abc import ABC

from mairl.config.parts import Part
from mairl.config.task import Task
from mairl.environments.spec import Spec
from mairl.networks.team import Networks
from mairl.utils import tf


class TrainingPart(Part, ABC):
    task: Task
    networks: Networks
    # These two are tensors, during an update.
    done: tf.Tensor  # the updates that the phase has taken
    remaining: tf.Tensor  # its share that is left, from 1 to 0. Rates are multiplied by it

    @property
    def spec(self) -> Spec:
        return self.task.env.spec
