"""A stored policy as an agent that acts on NumPy observations."""

from collections.abc import Collection, Container, Mapping
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from mairl.data.checks import checked_obs, checked_vectors
from mairl.environments.spaces import flat
from mairl.environments.spec import Spec
from mairl.errors import MairlError, checks_keywords
from mairl.policies import policy
from mairl.policies.fitting import check_seats
from mairl.policies.heads import Law
from mairl.policies.policy import agent_distributions, blank_memory, predecessors
from mairl.policies.stored import StoredPolicy, on_device
from mairl.utils import graph, prng, tf
from mairl.utils.device import load_tensorflow
from mairl.utils.parsers import parse_bool


@lru_cache(maxsize=16)
def compiled_act(spec: Spec) -> Any:
    def act(
        weights: policy.Policy, seed: Any, obs: Any, memory: Any, calls: Any, alive: Any, det: bool
    ) -> Any:
        return policy.act(spec, weights, obs, memory, prng.fold(seed, calls), alive, det)

    return graph.compiled(act)


@lru_cache(maxsize=16)
def compiled_laws(spec: Spec) -> Any:
    def parameters(weights: policy.Policy, *inputs: Any) -> Any:
        return tuple(law.args for law in laws_of(spec, weights, *inputs))

    return graph.compiled(parameters)


def laws_of(
    spec: Spec, weights: policy.Policy, obs: Any, earlier: Any, memory: Any, batch: Any
) -> list[Law]:
    return [pi.native(batch) for pi in agent_distributions(spec, weights, obs, earlier, memory)]


class Asked(NamedTuple):
    """The step that is under way, as far as its agents have been asked."""

    seen: dict[str, np.ndarray]
    actions: Any
    memory: Any  # after it
    det: bool
    before: set[str]  # who was asked in the step before


class Agent:
    """A policy that acts for a whole team on NumPy observations. `mairl.load_policy` makes one.

    Attributes:
        env: The name of the policy's env.
        agents: The agents' names, in the env's order.

    Example:
        >>> mairl.load_policy("expert", env="simple_push").agents
        ['adversary_0', 'agent_0']
    """

    def __init__(self, stored: StoredPolicy, seed: int, gpu_id: int | None) -> None:
        self._spec, self._calls = stored.env.spec, 0
        self._memory: tuple[Any, ...] = ()  # before the step that is under way
        self._asked: Asked | None = None
        with load_tensorflow(gpu_id):
            self._policy = on_device(stored)
            self._remembers = bool(blank_memory(self._policy, 1))
            self._is_stateless = not (self._policy.takes_turns or self._remembers)
            self._reads = predecessors(self._spec, self._policy)
            self._seed = prng.root_seed(seed, prng.ACTING)
        self._device, self._laws = self._seed.device, list[Law]()
        self._all_act = bool(stored.env.particles)
        self.env: str = stored.env.name
        self.agents: list[str] = list(self._spec.agents)

    @cached_property
    def _act(self) -> Any:
        return graph.concrete(compiled_act(self._spec), self._policy, self._seed)

    @cached_property
    def _parameters(self) -> Any:
        return graph.concrete(compiled_laws(self._spec), self._policy)

    def __getstate__(self) -> dict[str, Any]:
        """Return it without its graphs, which cannot be pickled."""
        kept = vars(self).keys() - {"_act", "_parameters"}
        return {name: vars(self)[name] for name in kept} | {"_laws": []}

    @checks_keywords
    def act(self, obs: Any, det: bool = False) -> Any:
        """Choose actions for one step.

        The agents may be asked together or one by one, and a new step begins when one is asked
        again. A team that acts in turn, as CoDAIL's does, must be asked in the env's order.

        Args:
            obs: A dict of observations by agent name, in the env's own form; or the observation
                of an env's only agent; or all agents' flat observations, concatenated. Each may
                have a leading axis for a batch.
            det: Take the most likely action instead of sampling one.

        Returns:
            Actions as the env takes them, laid out like `obs`: a dict for the same agents, one
            agent's action, or all actions concatenated. A batch keeps its leading axis.

        Raises:
            MairlError: An observation has the wrong shape or is not finite, an agent is unknown,
                a recurrent policy gets a batch of a new size without `reset`, or an agent is
                asked out of turn.

        Example:
            >>> agent = mairl.load_policy("expert", env="simple_push")
            >>> env = mairl.parallel_env("simple_push")
            >>> obs, _ = env.reset(seed=0)
            >>> obs, rewards, terminated, truncated, _ = env.step(agent.act(obs))
        """
        spec, det = self._spec, parse_bool("det", det)
        seen, keys = self._read(obs)
        self._check_seats(seen)
        others, memory = self._so_far(seen)
        self._check_turn(seen, others, det)
        rows, batch = self._stack_obs(others | seen, memory)
        # With the same noise, those who were asked before choose the same again.
        self._calls += not others
        vectors, following = self._step(rows, others | seen, memory, det)
        if not self._is_stateless:
            last = self._asked
            before = set() if last is None else last.before if others else set(last.seen)
            self._memory = memory
            self._asked = Asked(others | seen, vectors, following, det, before)
        pairs = zip(spec.groups, vectors, strict=True)
        chosen = [x for g, each in pairs for x in g.action.decode(each.numpy())]
        chosen = chosen if batch else [x[0] for x in chosen]
        if keys is not None:
            named = zip(self.agents, spec.actions, chosen, strict=True)
            return {keys[name]: space.native(own)[()] for name, space, own in named if name in seen}
        return spec.actions[0].native(chosen[0])[()] if len(chosen) == 1 else np.hstack(chosen)

    @checks_keywords
    def distribution(self, obs: Any, actions: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the distributions that `act` would now sample from. No memory moves on.

        Args:
            obs: As for `act`.
            actions: For a team that acts in turn: a dict of the actions that have been taken. Each
                agent's distribution is given those before it, by default the likeliest.

        Returns:
            A TensorFlow Probability distribution for each agent, over actions as the env takes
            them. A continuous one is the normal before clipping to the bounds.

        Raises:
            MairlError: As for `act`, or an action is not in its space.

        Example:
            >>> agent.distribution(obs)["agent_0"].log_prob(2)
        """
        spec, (seen, keys) = self._spec, self._read(obs)
        self._check_seats(seen)
        others, memory = self._so_far(seen)
        rows, batch = self._stack_obs(others | seen, memory)
        count = rows[0].shape[1]
        taken = [np.zeros([count, size], np.float32) for size in spec.action_sizes]
        if self._reads:
            likeliest, _ = self._step(rows, others | seen, memory, det=True)
            chosen = self._asked.actions if self._asked and others else likeliest
            new, old = (chain(*map(np.asarray, each)) for each in (likeliest, chosen))
            pairs = zip(self.agents, new, old, strict=True)
            taken = [old if k in others else new * (k in seen) for k, new, old in pairs]
        for key, value in (actions or {}).items():
            index = spec.agent_index(key)
            taken[index] = checked_vectors(value, spec.actions[index], f"actions[{key!r}]", count)
        earlier = tuple(np.array(taken[group.agents]) for group in spec.groups)
        with tf.device(self._device):
            inputs = rows, earlier, memory or self._blank(count), batch
            if not self._laws:
                tensors = *tf.nest.map_structure(tf.convert_to_tensor, inputs[:-1]), batch
                self._laws = laws_of(spec, self._policy, *tensors)
            named = zip(self.agents, self._laws, self._parameters(*inputs), strict=True)
            return {(keys or {}).get(k, k): law.func(*x) for k, law, x in named if k in seen}

    def reset(self, first: Any = None) -> None:
        """Clear what lasts through an episode: a recurrent policy's memory, or the style.

        Args:
            first: For a batch, true for each row whose episode starts. By default, all rows.

        Raises:
            MairlError: `first` does not have one entry for each row of the last batch.

        Example:
            >>> agent.reset()
            >>> agent.reset([True, False])  # the second env's episode goes on
        """
        self._memory, self._asked = self._asked.memory if self._asked else self._memory, None
        if first is None or np.all(first) or not self._memory:
            self._memory = ()
        elif np.shape(first) != (rows := self._memory[0].shape[1],):
            raise MairlError(f"first needs true or false for each of the batch's {rows} rows.")
        else:
            self._memory = tuple(each * ~np.array(first, bool)[:, None] for each in self._memory)

    def _read(self, obs: Any) -> tuple[dict[str, np.ndarray], dict[str, Any] | None]:
        """Return the flat observations by agent and, if they came as a dict by agent, its keys."""
        spec = self._spec
        keys = {str(key): key for key in obs} if isinstance(obs, Mapping) else {}
        if isinstance(obs, Mapping) and keys.keys() <= set(self.agents):
            spaces = dict(zip(self.agents, spec.observations, strict=True))
            return {k: checked_obs(obs[v], spaces[k], f"obs[{k!r}]") for k, v in keys.items()}, keys
        if len(self.agents) == 1:
            return {self.agents[0]: checked_obs(obs, spec.observations[0], "obs")}, None
        if keys:
            raise MairlError(f"obs needs keys among {self.agents}, and has {list(keys)}.")
        whole = checked_obs(obs, flat(sum(spec.obs_sizes)), "obs")
        parts = np.split(whole, np.cumsum(spec.obs_sizes)[:-1], axis=-1)
        parts = [space.from_flat(x) for space, x in zip(spec.observations, parts, strict=True)]
        return dict(zip(self.agents, parts, strict=True)), None

    def _so_far(self, seen: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], Any]:
        """Return the others' observations in the step that these are of, and the memory before it.

        A step begins with an agent who is asked again, or who joins ahead of those already asked.
        """
        if self._asked is None:
            return {}, self._memory
        asked, place = self._asked, self.agents.index
        joining = seen.keys() - asked.before if asked.before else ()
        is_ahead = any(place(new) < place(old) for new in joining for old in asked.seen)
        if is_ahead or asked.seen.keys() & seen.keys():
            return {}, asked.memory
        return asked.seen, self._memory

    def _check_seats(self, seen: Container[str]) -> None:
        if self._policy.frozen:
            check_seats(self._policy, self._spec, [name in seen for name in self.agents])

    def _check_turn(self, seen: Collection[str], others: Collection[str], det: bool) -> None:
        """Refuse an order of asking in which an agent would not get a teammate's action."""
        for reader, read in self._reads:
            is_late = reader in others and read in seen
            is_missing = self._all_act and reader in seen and not (read in seen or read in others)
            if is_late or is_missing:
                raise MairlError(
                    f"this team acts in turn, and {reader} reads the action of {read}. Ask for "
                    f"{read} first or in the same call, and call reset() when an episode starts. "
                    "To play some agents alone, train with --in-turn false."
                )
        if self._reads and others and self._asked and self._asked.det != det:
            raise MairlError("this team acts in turn, so all its agents need the same det.")

    def _stack_obs(
        self, seen: Mapping[str, np.ndarray], memory: Any
    ) -> tuple[Any, tuple[int, ...]]:
        """Return the observations by group, with zeros for absent agents, and the batch's shape."""
        spec, batches = self._spec, {each.shape[:-1] for each in seen.values()} or {()}
        if len(batches) > 1:
            raise MairlError("obs must hold as many observations for each agent.")
        batch, sized = batches.pop(), zip(self.agents, spec.obs_sizes, strict=True)
        rows = [seen[name] if name in seen else np.zeros([*batch, size]) for name, size in sized]
        count = batch[0] if batch else 1
        if memory and memory[0].shape[1] != count:
            raise MairlError("this policy remembers a batch of another size. Call reset() first.")
        stacked = (
            np.array(rows[g.agents], "d" if g.obs_dtype == "float64" else "f") for g in spec.groups
        )
        return tuple([each.reshape(len(each), count, -1) for each in stacked]), batch

    def _blank(self, count: int) -> Any:
        return blank_memory(self._policy, count) if self._remembers else ()

    def _step(self, rows: Any, present: Container[str], memory: Any, det: bool) -> Any:
        """Return the action vectors by group, and the memory after them."""
        alive = np.array([name in present for name in self.agents], np.float32)[:, None, None]
        with tf.device(self._device):
            memory, calls = memory or self._blank(rows[0].shape[1]), np.array(self._calls, np.int32)
            return self._act(rows, memory, calls, alive, det)

    def __repr__(self) -> str:
        return f"Agent({self.env})"
