"""The memory that training needs at least, so that what cannot fit is refused before it starts."""

from mairl.config.training import Config
from mairl.errors import MairlError
from mairl.networks.network import Architecture
from mairl.utils.device import require_memory

MOST_FACTOR_BYTES = 2**31  # of one copy of the curvature of all critics' inputs
MOST_LABELLED_BYTES = 2**31
ROW_COPIES, FACTOR_COPIES = 2, 6  # with their gradients; and with eigenvectors, old and new


def row_bytes(network: Architecture) -> int:
    return 4 * ROW_COPIES * (network.inputs + sum(network.hidden) + network.outputs)


def factor_bytes(network: Architecture) -> int:
    dense = (
        shape for shape, is_dense in zip(network.shapes, network.is_dense, strict=True) if is_dense
    )
    return 4 * FACTOR_COPIES * sum(rows**2 + columns**2 for rows, columns in dense)


def needs(config: Config) -> dict[str, int]:
    """Bytes, by the options that set them."""
    settings, method, spec = config.settings, config.method, config.env.spec
    actors = [(group.size, config.actor(i)) for i, group in enumerate(spec.groups)]
    critics = [(g.size, config.critic(i)) for i, g in enumerate(spec.groups) if method.rolls_out]
    stacks = [
        (each.size, Architecture(each.inputs, settings.disc_hidden, each.outputs))
        for each in (config.stacks if method.adversarial else ())
    ]

    def batch(rows: int, networks: list[tuple[int, Architecture]]) -> int:
        return rows * (2 * spec.step_bytes + sum(n * row_bytes(each) for n, each in networks))

    returns = 8 * settings.inverse_every * (len(spec.agents) + 1)  # logged, for each row of a call
    rows = settings.timesteps_per_batch * method.interacts
    weights = sum(n * rows * columns for n, each in stacks for rows, columns in each.shapes)
    return {
        "--timesteps-per-batch": batch(rows, actors + critics) + rows * returns,
        "--bc-batch": batch(settings.bc_batch * method.imitates, actors),
        "--disc-batch": batch(2 * settings.disc_batch * method.adversarial, stacks),
        "--hidden": sum(n * factor_bytes(each) for n, each in actors) * (1 + method.imitates),
        "--critic-hidden": sum(n * factor_bytes(each) for n, each in critics),
        "--disc-hidden": 4 * FACTOR_COPIES * weights,
    }


def check_memory(config: Config) -> None:
    spec, settings = config.env.spec, config.settings
    if config.method.queries_expert:  # DAgger keeps every step that it has labelled
        most = MOST_LABELLED_BYTES // (2 * spec.step_bytes)
        if settings.steps > most:
            raise MairlError(
                f"dagger keeps all its steps, and in {config.env.name} it has room for {most:,}. "
                "Lower --steps."
            )
    if config.method.rolls_out and settings.critic_obs == "all" and len(spec.agents) > 1:
        inputs = [config.critic(i).encoded ** 2 for i in range(len(spec.groups))]
        if (size := 4 * spec.joint_width(inputs)) > MOST_FACTOR_BYTES:
            raise MairlError(
                f"critics that read the observations of all {len(spec.agents)} agents need several "
                f"times {size / 2**30:.0f} GiB for K-FAC. Pass --critic-obs own."
            )
    by_option = needs(config)
    remedy = f"Lower {max(by_option, key=by_option.__getitem__)}, or take fewer agents."
    require_memory(sum(by_option.values()), "training", remedy)
