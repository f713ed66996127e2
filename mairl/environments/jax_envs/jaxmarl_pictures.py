"""JaxMARL's own pictures of a state. Each family of its envs draws in another way."""

import io
import re
from contextlib import redirect_stdout
from typing import Any

import jax
import numpy as np
from jaxmarl import environments as envs
from matplotlib.figure import Figure

from mairl.environments.jax_envs.functions import pixels_of


def draw_smax(env: Any, state: Any) -> np.ndarray:
    """Return the units, with a shot on its way for each one's last attack."""
    env, state = (env._env, state.state) if hasattr(state, "state") else (env, state)
    attacks, figure = dict(zip(env.agents, state.prev_attack_actions, strict=True)), Figure((6, 6))
    axes, midway = figure.subplots(), env.world_steps_per_env_step // 2
    with jax.disable_jit():  # or it would compile each of its conditions for every frame
        shown = env.init_render(axes, (None, state, attacks), midway, int(state.step))
    shown.remove()  # a copy of the figure, inside itself
    return pixels_of(figure)


def draw_text(text: str) -> np.ndarray:
    lines = re.sub(r"\x1b\[[\d;]*m", "", text).splitlines()
    figure = Figure((8, 8))
    size = min(14, 400 / len(lines), 900 / max(map(len, lines)))
    figure.text(
        0.02, 0.98, "\n".join(lines), size=size, family="monospace", va="top", parse_math=False
    )
    return pixels_of(figure)


def draw_state(env: Any, state: Any) -> np.ndarray | None:
    with redirect_stdout(printed := io.StringIO()):
        picture = own_picture(env, state)
    if picture is None:  # Hanabi and the switch riddle print their state
        return draw_text(printed.getvalue()) if printed.getvalue().strip() else None
    return np.asarray(picture, np.uint8)


def own_picture(env: Any, state: Any) -> Any:
    if isinstance(getattr(env, "_env", env), envs.SMAX):
        return draw_smax(env, state)
    if isinstance(env, envs.SimpleMPE):
        return pixels_of(envs.mpe.MPEVisualizer(env, [state]).fig)
    if isinstance(env, envs.OvercookedV2):
        from jaxmarl.viz.overcooked_v2_visualizer import OvercookedV2Visualizer

        return OvercookedV2Visualizer().render_sequence(jax.tree.map(lambda x: x[None], state))[0]
    if isinstance(env, envs.Overcooked):
        from jaxmarl.viz.overcooked_visualizer import OvercookedVisualizer

        margin = (state.maze_map.shape[0] - env.height) // 2
        grid = np.asarray(state.maze_map[margin:-margin, margin:-margin])
        players = {"agent_dir_idx": state.agent_dir_idx, "agent_inv": state.agent_inv}
        return OvercookedVisualizer._render_grid(grid, highlight_mask=None, **players)
    if hasattr(env, "init_render"):
        env.init_render((figure := Figure((6, 6))).subplots(), state)
        return pixels_of(figure)
    return env.render(state) if hasattr(env, "render") else None
