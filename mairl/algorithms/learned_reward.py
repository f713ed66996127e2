"""The reward that a finished run has learned: reading it, and scoring episodes with it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mairl.algorithms.actors import add_memory
from mairl.algorithms.adversarial import Adversarial
from mairl.algorithms.configuration import IMITATORS, root_of, stored_algorithm
from mairl.algorithms.discriminator import Discriminator
from mairl.algorithms.learners.ppo import Ppo
from mairl.algorithms.transitions import Transitions, column, demo_transitions, labelled, take
from mairl.config.parts import NAMED
from mairl.data.demos import Demos
from mairl.errors import MairlError
from mairl.policies.likelihood import by_style, likeliest_styles
from mairl.policies.policy import Policy
from mairl.policies.stored import (
    StoredPolicy,
    as_trained,
    is_built_in,
    on_device,
    policy_of_archive,
    read_checkpoint,
)
from mairl.storage import archives
from mairl.utils import files, tf
from mairl.utils.graph import compiled, concrete, packer, restore
from mairl.utils.parsers import refuse_given

WEIGHTS, AVERAGE = "adversary/weights", "adversary/average"
FEW_STEPS, PART_BYTES = (1, 32), 2**22


class FrozenReward(NamedTuple):
    weights: Discriminator
    policy: Policy


class StoredReward(NamedTuple):
    """A discriminator's weights, with the policy whose scaling and log pi it reads."""

    method: Adversarial
    policy: StoredPolicy
    weights: archives.Archive  # only the method knows their shapes, so `restore` checks them

    def restore(self) -> FrozenReward:
        like = self.method.init_discriminator(np.random.default_rng(0))
        prefix = AVERAGE if self.method.average_reward else WEIGHTS
        with archives.fields_of(self.weights.path):
            weights = restore(like, self.weights.arrays, f"{prefix}/")
        return FrozenReward(weights, on_device(self.policy))


def method_of(archive: archives.Archive) -> Adversarial:
    """Return the run's algorithm. A reward needs none of its learner's code, so ours stands in."""
    header, settings = archive.header, archive.header["settings"]
    if ":" in f"{settings.get('learner')} {settings.get('optimizer')}" and "gamma" in settings:
        own = root_of(header).options
        read = {"learner": Ppo.name, "gamma": settings["gamma"]}
        read["ent_coef"] = settings.get("ent_coef", 0.0)
        header = header | {"settings": {k: v for k, v in settings.items() if k in own} | read}
    if not isinstance(method := stored_algorithm(header, archive.env), Adversarial):
        raise MairlError(
            f"{archive.path} was trained by {method.name}, which learns no reward. "
            "Give a run of a method with a discriminator, such as airl."
        )
    return method


def reward_of_archive(archive: archives.Archive) -> StoredReward:
    policy = policy_of_archive(as_trained(archive))
    if "fitness" in archive.header:
        raise MairlError(f"{archive.path} was evolved, and has no reward. Give a run of imitate.")
    with archives.fields_of(archive.path):
        method = method_of(archive)
        if archive.kind == "policy":
            raise MairlError(
                f"{archive.path} is a snapshot of the policy alone. The learned reward is in "
                "the files under the run's checkpoints folder."
            )
        if not archive.header["updates"]:
            raise MairlError(
                f"{archive.path} was saved before the first update, so it has learned no reward "
                "yet. Give a later checkpoint."
            )
    arrays = {
        name: archives.as_finite(array, f"{archive.path}: {name!r}")
        for name, array in archive.arrays.items()
        if name.startswith((WEIGHTS, AVERAGE)) and not name.endswith(f"/{archives.NETWORK}")
    }
    return StoredReward(method, policy, archive._replace(arrays=arrays))


def reward_if_any(policy: StoredPolicy) -> StoredReward | None:
    """Return the reward in a policy's file, unless it needs code that the user has not named."""
    archive = policy.archive
    if archive is None or not archive.header.get("updates"):
        return None
    is_known = ":" not in (algo := str(archive.header.get("algo"))) or algo in NAMED
    learned = any(name.startswith(WEIGHTS) for name in archive.arrays)
    return reward_of_archive(archive) if learned and is_known else None


def read_reward(run: object, role: str = "run", algo: object = None) -> Any:
    """Return a run's `StoredReward`, or None for no run. `algo` names the user's own class."""
    named_by = "--reward-algo" if role == "--reward" else "algo"
    if run is None and role == "--reward":
        refuse_given("a run with no --reward", reward_algo=algo)
        return None
    if is_built_in(run):
        raise MairlError(f"{run!r} has no learned reward. Give a run of mairl imitate.")
    if not (path := files.as_path(run, role)).exists():
        raise MairlError(f"{path} does not exist. Give a run of mairl imitate, or its checkpoint.")
    if (content := read_checkpoint(path)).archive is None:
        raise MairlError(f"{path} holds a policy of the original code, and no reward.")
    stored = str(content.archive.header.get("algo"))
    if algo is not None and IMITATORS(named_by, algo).name != stored:
        raise MairlError(f"{path} was trained by {stored}, and {named_by} names another.")
    if ":" in stored:
        IMITATORS.stored(named_by, stored)
    return reward_of_archive(content.archive)


class LearnedReward:
    """A stored discriminator, which scores the actions that were really taken."""

    def __init__(self, stored: StoredReward, is_called_often: bool = False) -> None:
        self.method, (self.weights, self.policy) = stored.method, stored.restore()
        self.at_end = np.ravel(self.method.absorbing_reward(self.weights))
        self.is_compiled = is_called_often or bool(self.policy.encoders)

    @cached_property
    def score(self) -> Any:
        return concrete(compiled(self.scores)) if self.is_compiled else self.scores

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "score"}

    def scores(self, batch: Transitions) -> tf.Tensor:
        batch = tf.nest.map_structure(tf.convert_to_tensor, batch)
        return self.method.learned_rewards(self.weights, self.policy, batch)

    def rewards(self, demos: Demos, lengths: np.ndarray | None = None) -> np.ndarray:
        """Return rewards [steps, agents]. Memory starts anew after each of `lengths`, if given."""
        batch = demo_transitions(demos, self.method.spec, are_whole=lengths is None)
        lengths = demos.lengths if lengths is None else lengths
        if self.method.recurrent:
            batch = self.with_memory(batch, lengths)
        elif self.policy.styles:
            batch = self.with_styles(batch, lengths, demos.actions is not None)
        size, rows = max(PART_BYTES // self.method.spec.step_bytes, 1), demos.steps
        if self.is_compiled:  # it gets parts of a few sizes, of which the last is filled up
            size = next(
                (each for each in FEW_STEPS if rows <= each), self.method.timesteps_per_batch
            )
            rows = -(-rows // size) * size
        arrays, pack = list(map(np.asarray, tf.nest.flatten(batch))), packer(batch)
        picks = (np.arange(start, min(start + size, rows)) for start in range(0, rows, size))
        parts = (pack(x.take(each, 1, mode="wrap") for x in arrays) for each in picks)
        return np.concatenate([self.score(each).numpy() for each in parts], axis=1).T[: demos.steps]

    def with_styles(
        self, batch: Transitions, lengths: np.ndarray, has_actions: bool
    ) -> Transitions:
        """Return the batch with each episode's likeliest style, or else the commonest."""
        spec, styles = self.method.spec, np.zeros(len(lengths), int)
        if has_actions:
            styles = likeliest_styles(self.policy, by_style(spec, self.policy, batch), lengths)
        return labelled(spec, batch, styles, lengths, self.method.styles)

    def with_memory(self, batch: Transitions, lengths: np.ndarray) -> Transitions:
        """Return the batch with the actors' memory, from reading all episodes side by side."""
        ages = np.arange(lengths.max())[:, None].repeat(len(lengths), axis=1)
        rows = np.cumsum(lengths) - lengths + np.minimum(ages, lengths - 1)
        padded = take(batch, rows.ravel())._replace(age=column(ages))
        episode, age = np.nonzero((ages < lengths).T)
        found = add_memory(self.method.spec, self.policy, padded, len(ages))
        return take(found, age * len(lengths) + episode)
