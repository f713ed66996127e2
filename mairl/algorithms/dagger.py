"""DAgger (Ross et al., 2011): the learner plays, an expert labels, and all labels are cloned.

The demonstrations are the first iteration's data, so from then on only the learner acts.
"""

from dataclasses import replace

import numpy as np

from mairl.algorithms.bc import Cloning
from mairl.algorithms.learners.acktr import Acktr
from mairl.algorithms.phases import CLONED, UPDATES, Data, Phase, State, Updater
from mairl.algorithms.reinforcement import Online
from mairl.algorithms.transitions import (
    Transitions,
    demo_transitions,
    episode_ages,
    join_batches,
    pad,
    real_size,
    rounded_size,
    take,
)
from mairl.data.demos import Demos, concatenate, keep_episodes
from mairl.errors import MairlError
from mairl.policies.agent import compiled_act
from mairl.policies.external import ExternalPolicy
from mairl.policies.policy import Policy, blank_memory
from mairl.policies.stored import StoredPolicy, on_device
from mairl.rollouts import runner
from mairl.utils import prng, tf
from mairl.utils.graph import Metrics

EPISODES_AT_ONCE = 32
MOST_LABELLED_BYTES = 2**31


def external_labels(expert: ExternalPolicy, played: Demos) -> list[np.ndarray]:
    """Return a user's expert's actions, [steps, size] per agent. It sees each episode in order."""
    rows, alive, firsts = [], played.present, set(played.first_rows.tolist())
    for row in range(played.steps):
        if row in firsts:
            expert.reset()
        obs = [each[row] for each in played.obs]
        rows.append(expert.act(played.env.spec, obs, alive[row], alive[row]))
    return [np.stack(each) for each in zip(*rows, strict=True)]


def sampled_labels(
    expert: StoredPolicy | Policy, played: Demos, seed: tf.Tensor
) -> list[np.ndarray]:
    """Return a policy's actions, [steps, size] per agent. It reads episodes side by side."""
    spec, policy, present = played.env.spec, on_device(expert), played.present
    labels = [np.zeros([played.steps, size], np.float32) for size in spec.action_sizes]
    for first in range(0, played.episodes, EPISODES_AT_ONCE):
        episodes = np.resize(np.arange(played.episodes)[first:], EPISODES_AT_ONCE)
        lengths, memory = played.lengths[episodes], blank_memory(policy, EPISODES_AT_ONCE)
        for age in range(lengths.max()):
            rows = played.first_rows[episodes] + np.minimum(age, lengths - 1)
            obs = tuple(np.stack([x[rows] for x in played.obs[g.agents]]) for g in spec.groups)
            alive, clock = np.float32(present[rows].T[..., None]), tf.constant(age)
            action, memory = compiled_act(spec)(
                policy, prng.fold(seed, first), obs, memory, clock, alive, False
            )
            for own, vectors in zip(labels, (x for g in action for x in g.numpy()), strict=True):
                own[rows[age < lengths]] = vectors[age < lengths]
    labels = [np.where(acted[:, None], x, 0) for x, acted in zip(labels, present.T, strict=True)]
    if policy.function:
        policy.function.check(labels)
    return labels


def kept_rows(played: Demos, count: int, length: int, seed: int) -> np.ndarray:
    """Return `count` rows, in random sequences of `length`, so that late steps are kept too."""
    sequence = np.cumsum(episode_ages(played) % length == 0) - 1
    ranks = np.random.default_rng(seed).permutation(sequence[-1] + 1)
    return np.sort(np.argsort(ranks[sequence], kind="stable")[:count])


class Dagger(Online, Cloning):
    """DAgger, which needs an `expert` to ask. An update is one iteration.

    Example:
        run = mairl.imitate("simple_spread", algo=mairl.Dagger(g_iters=50), expert="expert")
    """

    name, asks_expert = "dagger", True
    without = ("styles",)  # its labelled steps belong to no demonstrated episode
    takes_bc_steps = draws_demos = True
    # A few thousand steps of cloning in all, on the episodes of twenty policies.
    steps = 20_000
    g_iters: int = Acktr.options["g_iters"]._replace(default=200)  # type: ignore[assignment]

    def init(self, state: State, data: Data, rng: np.random.Generator) -> State:
        assert data.demos
        nothing = take(data.demos, tf.zeros(0, tf.int32))
        return super().init(state, data, rng) | {"labelled": nothing}

    def phases(self, state: State) -> list[Phase]:
        return [self.cloning_phase(state), self.online_phase(compiles=False)]

    def play(self, policy: Policy, seed: int) -> Demos:
        """Return whole episodes of the learner, with at least a batch of steps."""
        env, found = self.task.env, list[Demos]()
        while (missing := self.timesteps_per_batch - sum(each.steps for each in found)) > 0:
            length = int(found[-1].lengths.mean()) if found else env.spec.horizon
            own = int(np.random.default_rng([seed, len(found)]).integers(2**31))
            found += runner.play(env, policy, -(-missing // length), own, prng.DAGGER)
        return concatenate(found)

    def label_steps(self, played: Demos, seed: int) -> Transitions:
        """Return a batch of the played steps, with the expert's actions in them."""
        team, size = [self.task.expert] * len(self.spec.agents), self.timesteps_per_batch
        expert = runner.compile_members(self.task.env, team)[0]
        played = keep_episodes(played, played.first_rows < size)
        if isinstance(expert, ExternalPolicy):
            labels = external_labels(expert, played)
        else:
            labels = sampled_labels(expert, played, prng.root_seed(seed, prng.ACTING))
        columns = np.hstack([a.decode(x) for a, x in zip(self.spec.actions, labels, strict=True)])
        rows = kept_rows(played, size, self.task.sequence_length, seed)
        return take(demo_transitions(replace(played, actions=columns), self.spec), rows)

    def update(self, state: State, data: Data, _seed: tf.Tensor) -> tuple[State, Metrics]:
        assert data.demos
        done, cloned = int(state[UPDATES]), int(state[CLONED])
        seed = int(np.random.default_rng([self.seed, done]).integers(2**31))
        played = self.play(state["policy"], seed)
        labelled = join_batches(state["labelled"], self.label_steps(played, seed))
        rows = join_batches(take(data.demos, tf.range(real_size(data.demos))), labelled)
        most = data.demos.alive.shape[1] + self.updates * self.timesteps_per_batch
        data = Data(pad(rows, rounded_size(self.spec, most)))

        # These steps count on from cloning's, so its rate falls to 0 over all iterations.
        phase = self.cloning_phase(state)._replace(total=cloned + self.updates * self.g_iters)
        first = state | {CLONED: tf.constant(cloned + done * self.g_iters), "labelled": ()}
        where, losses = f"{self.name}'s update {done + 1}", []
        for _, last, metrics in Updater(self, phase).run(first, data, self.g_iters, where):  # noqa: B007
            losses.append(metrics["bc_loss"])
        assert played.returns is not None
        episodes = {"lengths": played.lengths[None], "returns": played.returns.T[None]}
        loss = np.concatenate(losses).mean(axis=0, dtype=float)
        return last | {CLONED: state[CLONED], "labelled": labelled}, episodes | {"bc_loss": loss}

    def check(self) -> None:
        if self.task.env.of_tracks:
            raise MairlError(
                f"{self.name} cannot imitate tracks: it needs an expert to ask. Choose variety, "
                "bc, gail or airl."
            )
        if self.steps > (most := MOST_LABELLED_BYTES // (2 * self.spec.step_bytes)):
            raise MairlError(
                f"{self.name} keeps all its steps, and in {self.task.env.name} it has room for "
                f"{most:,}. Lower --steps."
            )
