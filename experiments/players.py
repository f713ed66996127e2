"""Scripted players for connect four, and SMAX's own scripted team as a JAX function."""

from typing import Any

import numpy as np

ROWS, COLUMNS = 6, 7
LINES = np.array(
    [
        [(row + k * down) * COLUMNS + column + k * right for k in range(4)]
        for row, column in np.ndindex(ROWS, COLUMNS)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + 3 * down < ROWS and 0 <= column + 3 * right < COLUMNS
    ]
)


class ConnectFour:
    """Wins if it can, else blocks, else takes the column nearest the centre. Ties are drawn."""

    def __init__(self, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)

    def act(self, obs: dict[str, Any]) -> dict[str, int]:
        return {name: self.move(x["observation"], x["action_mask"]) for name, x in obs.items()}

    def move(self, board: np.ndarray, mask: np.ndarray) -> int:
        cells = (ROWS - 1 - board.sum(axis=(0, 2))) * COLUMNS + np.arange(COLUMNS)
        wins, blocks = (
            np.isin(cells, LINES[board[..., side].ravel()[LINES].sum(axis=1) == 3])
            for side in (0, 1)
        )
        distance = np.abs(np.arange(COLUMNS) - COLUMNS // 2) + self.rng.random(COLUMNS)
        return int(np.where(mask, 100 * wins + 10 * blocks - distance, -np.inf).argmax())


def smax_team(map_name: str = "3m") -> Any:
    import jax
    import jaxmarl
    from jaxmarl.environments.smax import heuristic_enemy, map_name_to_scenario

    env = jaxmarl.make("HeuristicEnemySMAX", scenario=map_name_to_scenario(map_name))
    script = heuristic_enemy.create_heuristic_policy(env, team=0)
    first = dict.fromkeys(env.agents, heuristic_enemy.get_heuristic_policy_initial_state())

    def act(key: Any, obs: Any, memory: Any = first) -> Any:
        keys = zip(obs, jax.random.split(key, len(obs)), strict=True)
        chosen = {name: script(own, memory[name], obs[name]["observation"]) for name, own in keys}
        return tuple({name: each[part] for name, each in chosen.items()} for part in (0, 1))

    return act
