"""Which agents share weights."""

from itertools import accumulate

from mairl.environments.spec import EnvId, Spec
from mairl.errors import MairlError

Identical = tuple[bool, ...]  # per agent, whether it shares with the one before


def check_identical(identical: Identical, spec: Spec) -> None:
    if len(identical) != len(spec.agents):
        raise MairlError(
            f"--identical needs one value for each of the {len(spec.agents)} agents, "
            f"not {len(identical)}."
        )
    for group in spec.groups:
        if identical[group.agents.start]:
            raise MairlError(
                f"--identical: {spec.agents[group.agents.start]} does not follow an agent of the "
                "same sizes that it could share with. Its value must be false."
            )


def like_agents(env: EnvId) -> Identical | None:
    """Agents of equal sizes, where they are known to be alike in all else."""
    groups = env.spec.groups
    if (
        env.simulator != "built-in"
        or not env.particles
        or len(set(env.particles.agents)) > len(groups)
    ):
        return None
    return tuple(index > 0 for group in groups for index in range(group.size))


def owners_of(spec: Spec, identical: Identical | None) -> list[tuple[int, ...]]:
    """Per group, which set of weights each agent uses."""
    shares = identical or (False,) * len(spec.agents)
    return [
        tuple(count - 1 for count in accumulate(int(not same) for same in shares[g.agents]))
        for g in spec.groups
    ]
