"""The units of continuous actions, where the demonstrations fill little of their bounds."""

import numpy as np

from mairl.data.demos import Demos
from mairl.environments.spec import EnvId

FILL = 4  # a scale within this factor of the demonstrations' own is kept


def env_in_units(demos: Demos, are_shared: bool = False) -> EnvId:
    """Return the env with its actions in the units that the demonstrations use.

    They are rounded, so that other episodes of one demonstrator mostly give the same.
    Symmetries that swap or negate actions need units that `are_shared` among the numbers.
    """
    env, spec = demos.env, demos.env.spec
    if env.simulator != "hosted" or demos.actions is None:
        return env
    units: list[tuple[tuple[float, ...], ...]] = []
    for group in spec.groups:
        agents = range(len(spec.agents))[group.agents]
        by_agent = [demos.actions[demos.present[:, i], spec.action_columns[i]] for i in agents]
        taken = np.vstack(by_agent)
        if group.action.choices or not len(taken):
            units += [()] * group.size
            continue
        centre, unit, _ = group.action.unscaled.scaling
        low, high = np.quantile(taken.astype(float), [0.001, 0.999], axis=0)
        is_near = are_shared | (np.abs((low + high) / 2 - centre) <= high - low)
        reach = np.where(is_near, np.maximum(high - centre, centre - low), (high - low) / 2)
        reach = np.where(reach > 0, reach, np.minimum(unit, np.maximum(np.abs(low), 1)))
        scale = 2 ** np.ceil(np.log2(np.full_like(reach, reach.max()) if are_shared else reach))
        own = np.where(is_near, centre, np.round(4 * (low + high) / scale) * scale / 8)
        fits = (unit / FILL <= scale) & (scale <= unit * FILL) & (np.abs(own - centre) <= unit)
        found = np.where(fits, [centre, unit], [own, scale]).tolist()
        units += [() if fits.all() else tuple(map(tuple, found))] * group.size
    return env.with_units(units)
