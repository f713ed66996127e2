"""The runs behind results/scores.md."""

from collections.abc import Sequence
from typing import NamedTuple

from demonstrators import SPEAKER_LISTENER

from mairl.config.methods import METHODS
from mairl.environments.registry import PAPER_ENVS

THREE, ONE = (1, 2, 3), (1,)  # settings are tuned on seeds from 100 up
COMPETITIVE = [name for name, world in PAPER_ENVS.items() if world.sides]
COOPERATIVE = [name for name in PAPER_ENVS if name not in COMPETITIVE]
ADVERSARIAL = ("gail", "airl", "ncdail", "codail")


class Case(NamedTuple):
    command: str
    seeds: Sequence[int]


def other_types(world: str) -> list[Case]:
    """Every discriminator type that applies in the world, but each method's default."""
    return [
        Case(f"imitate {world} --algo {algo} --disc-type {disc_type}", ONE)
        for algo in ADVERSARIAL
        for disc_type, row in list(METHODS[algo].items())[1:]
        if row.suits(PAPER_ENVS[world].spec)
    ]


def adapted(file: str, env: str, algo: str, seeds: Sequence[int], more: str = "") -> Case:
    return Case(f"imitate OWN/{file}.npz --env {env} --algo {algo} {more}".strip(), seeds)


CASES = [
    Case("imitate simple_spread", ONE),
    *(
        Case(f"imitate {world} --algo {algo}", THREE)
        for world in COOPERATIVE
        for algo in (*ADVERSARIAL, "constant")
    ),
    *(case for world in COOPERATIVE for case in other_types(world)),
    *(Case(f"imitate {world} --algo airl --gamma 0.99", ONE) for world in COOPERATIVE),
    *(
        Case(f"imitate {world} --algo {algo}", ONE)
        for world in COMPETITIVE
        for algo in ("bc", *ADVERSARIAL)
    ),
    Case("imitate simple_push --algo gail --disc-type zero-sum", ONE),
    Case("imitate simple_tag --algo airl --rew-scale 0.1", ONE),
    Case("imitate DIR/simple_speaker_listener-200tra.pkl --algo gail", THREE),
    Case("imitate DIR/simple_speaker_listener-200tra.pkl --algo constant", ONE),
    Case("imitate DIR/simple_push-200tra.pkl --algo gail --bc-iters 0", THREE),
    Case("imitate DIR/simple_push-200tra.pkl --algo constant --bc-iters 0", ONE),
    Case("imitate DIR/simple_spread-200tra.pkl --algo gail", ONE),
    Case("imitate simple_spread --algo gail --preset paper --steps 1e6", ONE),
    Case("imitate simple_spread --algo gail --steps 2e7", ONE),
    *(Case(f"expert {world}", THREE) for world in PAPER_ENVS),
    adapted("speaker_listener", SPEAKER_LISTENER, "gail", THREE),
    adapted("pendulum", "gym/Pendulum-v1", "gail", THREE),
    adapted("pendulum", "gym/Pendulum-v1", "constant", ONE),
    adapted("pendulum", "gym/Pendulum-v1", "gail", ONE, "--bc-iters 0"),
    adapted("cartpole", "gym/CartPole-v1", "gail", THREE, "--bc-iters 0"),
    adapted("cartpole", "gym/CartPole-v1", "constant", ONE, "--bc-iters 0"),
    adapted("cartpole-states", "gym/CartPole-v1", "gail", ONE),
]
