"""What `mairl.load_policy` gives for a run of tracks."""

from typing import Any

import numpy as np

from mairl.data.tracks.maps import read_map
from mairl.data.tracks.reading import LARGEST
from mairl.data.tracks.world import role_codes
from mairl.environments.tracks.spec import world_of
from mairl.errors import MairlError, checks_keywords
from mairl.evaluation.tracks.windows import check_present, check_room
from mairl.policies.agent import Agent
from mairl.policies.stored import StoredPolicy
from mairl.rollouts.prediction import Observed, futures
from mairl.utils import prng, tf
from mairl.utils.parsers import as_array, parse_bool, whole


class Predictor(Agent):
    """A policy that has imitated tracks. `mairl.load_policy` makes one.

    Attributes:
        roles: Those of its tracks, or an empty list if they had one or none.

    Example:
        >>> futures = mairl.load_policy("runs/plaza").predict(history, steps=12, samples=20)
    """

    def __init__(self, stored: StoredPolicy, seed: int, gpu_id: int | None) -> None:
        super().__init__(stored, seed, gpu_id)
        self._env, self._world = stored.env, world_of(stored.env.args)
        self.roles: list[str] = list(self._world.roles[: self._world.role_columns])

    @checks_keywords
    def predict(
        self,
        history: Any,
        steps: int | None = None,
        samples: int = 1,
        *,
        roles: Any = None,
        det: bool = False,
        map: Any = None,
    ) -> np.ndarray:
        """Sample joint futures of a scene.

        Args:
            history: Positions [time, agents, 2], in the units and at the step of the run's tracks,
                with NaN where an agent is absent.
            steps: How many to predict (default: the run's own horizon).
            samples: How many futures. Each call draws new ones.
            roles: Each agent's, by name, if the policy has `roles`.
            det: Give the one prediction, which has no noise, as the only sample.
            map: The walkable area: a file of WKT, the text, or a Shapely geometry.

        Returns:
            Positions [samples, steps, agents, 2], with NaN for those absent in the last step.

        Raises:
            MairlError: If an argument is bad.

        Example:
            >>> predictor.predict([[[0, 0]], [[0.4, 0]]], steps=12, samples=20).shape
            (20, 12, 1, 2)
        """
        history = np.ma.filled(history.astype(float), np.nan) if np.ma.isMA(history) else history
        history = as_array("history", history, float, None, None, 2)[-self._world.observe :]
        if len(history) < 2:
            raise MairlError("history needs two steps or more, to give a velocity.")
        absent = np.isnan(history)
        if (np.abs(history) > LARGEST).any() or (absent.any(2) != absent.all(2)).any():
            raise MairlError("each point of history must be two finite numbers, or NaN twice.")
        steps = whole(1, 10**6)("steps", self._world.predict if steps is None else steps)
        samples, det = whole(1, 10**4)("samples", samples), parse_bool("det", det)
        if det and samples > 1:
            raise MairlError("det gives one prediction. Leave out samples.")
        present, codes = ~absent[-1, :, 0], self._role_codes(roles, history.shape[1])
        check_present("history", int(present.sum()))
        check_room(samples, steps, len(present))
        found = np.full([samples, steps, len(present), 2], np.nan)
        area = "" if map is None else read_map(map)
        self._calls += 1
        if present.any():
            observed = Observed(history[:, present], 0 * codes[present], codes[present])
            with tf.device(self._device):
                seed = prng.fold(self._seed, self._calls)
                paths = futures(self._env, self._policy, observed, steps, samples, seed, area)
            found[:, :, present] = paths[:1] if det else paths[1:]
        return found

    def _role_codes(self, roles: Any, agents: int) -> np.ndarray:
        if not self.roles:
            if roles is not None:
                raise MairlError("roles cannot affect a policy whose tracks had none.")
            return np.zeros(agents, int)
        if np.shape(roles) != (agents,):
            raise MairlError(f"roles needs one of {self.roles} for each of the {agents} agents.")
        return role_codes([str(each) for each in roles], self._world, "roles")

    def __repr__(self) -> str:
        return "Predictor(tracks)"
