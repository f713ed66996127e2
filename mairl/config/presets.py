"""Where the defaults of a method, a preset or a kind of env differ from `options.Settings`."""

from typing import Any

from mairl.config.methods import Method
from mairl.config.options import STORED
from mairl.environments.spec import EnvId
from mairl.environments.symmetries import AUTO
from mairl.environments.tracks.spec import SLOTS
from mairl.errors import MairlError, unknown
from mairl.networks.attention import Attention
from mairl.networks.convolutional import Convolutional
from mairl.networks.table import MLP

# With less entropy, a speaker often settles for two of its three words.
EXPERT: dict[str, Any] = {"steps": 6_000_000, "ent_coef": 0.05, "gae_lambda": 0.7}
# An expert that trains on a learned reward, whose offset is arbitrary.
LEARNED_REWARD: dict[str, Any] = {
    "centre_reward": True,
    "anneal": True,
    "distances": True,
    "lr": 0.6,
    "kl_clip": 0.01,
}
# docs/original.md gives the reason for each.
IMITATION: dict[str, Any] = {
    "steps": 2_000_000,
    "distances": True,
    "symmetries": AUTO,
    "share_exchangeable": True,
    "in_turn": True,
    "bc_iters": 4000,
    "bc_stop": True,
    "bc_patience": 500,
    "halve_bc_steps": True,
    "bc_coef": AUTO,
    "lr": 0.6,
    "kl_clip": 0.01,
    "anneal": True,
    "centre_reward": True,
    "dis_lr": 0.001,
    "grad_penalty": 0.003,
    "random_play": 0.33,
    "pretrain": 0.4,
    "temper_log_pi": True,
    "average_reward": True,
    "team_reward": True,
    "logit_reward": True,
    "hold_ends": True,
}
# Where sides oppose each other, a side can match the expert's states by playing badly: a prey that
# lets predators come close. So cloning holds the policy, and a blend undoes what does harm.
OPPOSED = {
    "steps": 1_000_000,
    "bc_patience": 0,  # the policy stays near its clone, so cloning's last gains count
    "bc_coef": 20.0,
    "ent_coef": 0.0,
    "random_play": 0.0,
    "pretrain": 0.0,
    "keep": "blend",
}
# This discriminator never sees where the learner goes, so only cloning keeps the policy on course.
# Nor has it a history of learners to remember, and a mean would keep its first, random weights.
ZERO_SUM = {"bc_coef": 5.0, "ent_coef": 0.0, "average_reward": False, "dis_lr": 0.005}
# Envs that step in Python are slow to build and to step, and their episodes are often long.
EXTERNAL: dict[str, Any] = {
    "steps": 500_000,
    "gamma": 0.97,
    "gae_lambda": 0.9,
    "warmup": 10,
    "pretrain": 0.0,
}
# A learned reward comes at every step, so in short episodes the compiled envs' discount serves.
SHORT_EXTERNAL: dict[str, Any] = {"gamma": 0.9, "gae_lambda": 0.8}
SHORT_EPISODE = 50  # steps
EXTERNAL_EXPERT: dict[str, Any] = {"steps": 1_000_000, "ent_coef": 0.01}
NO_ACTIONS: dict[str, Any] = {"state_only": True, "bc_iters": 0, "bc_coef": 0.0}
# No cloning means none: only the reward teaches.
NO_CLONING: dict[str, Any] = {"bc_coef": 0.0, "bc_stop": False, "pretrain": 0.0}
UNCLONED: dict[str, Any] = {"steps": 4_000_000}  # from nothing, it takes longer
# With no cloning loss to hold it, a policy must wait until the mean reward is more than noise.
UNCLONED_EXTERNAL: dict[str, Any] = {"warmup": 40}

AIDED = "aided"  # the preset that imitation takes when no method is named
PATIENCE = 5  # an external env has none, since it is slow to play enough episodes to judge by
# From this many episodes, cloning does most of the work, and more steps add about 1% to the score.
MANY_EPISODES = 100
WELL_CLONED: dict[str, Any] = {"steps": 1_000_000}

GPU, AIDED_GPU = "gpu", "aided-gpu"
# Forty times the transitions in an update, and fewer updates.
LARGE_BATCHES: dict[str, Any] = {
    "steps": 80_000_000,
    "timesteps_per_batch": 40_000,
    "bc_batch": 4000,
    "disc_batch": 2500,
    "fisher_rows": 1000,
    "inverse_every": 25,
}

# With more agents than this, inputs that grow with their pairs would take most of the time,
# and a team's mean reward would say little about any one agent's action.
FEW_AGENTS = 6
MANY_AGENTS: dict[str, Any] = {"critic_obs": "own", "distances": False, "team_reward": False}

# A few thousand steps of cloning in all, on the episodes of twenty policies.
DAGGER: dict[str, Any] = {"steps": 20_000, "timesteps_per_batch": 1000, "g_iters": 200}

# An encoder takes most of an update's time, so a critic runs only its own agent's.
ENCODED: dict[str, Any] = {"critic_obs": "own", "distances": False}
# Its discriminator would soon tell a few episodes by their landmarks, so it is smoothed more.
ATTENTION: dict[str, Any] = {"distances": True, "share_discriminators": True, "grad_penalty": 0.1}
CLONED_ATTENTION: dict[str, Any] = {"steps": 1_000_000}  # each takes longer, and teaches more
# Agents that share weights each bring their own samples, so a large team needs few joint steps.
MANY_AGENTS_ATTENTION: dict[str, Any] = {
    "steps": 50_000,
    "timesteps_per_batch": 100,
    "bc_iters": 1000,
    "bc_batch": 50,
    "bc_loss_batch": 20,
    "disc_batch": 30,
    "fisher_rows": 10,
    "pretrain": 0.0,
}
RATE_PER_AGENT = 0.2  # K-FAC divides the rate among those that share, so a large team would stall
CONVOLUTIONAL: dict[str, Any] = {"bc_batch": 128, "bc_loss_batch": 128, "fisher_rows": 32}
# A discriminator reads the actor's memory, which means nothing to the next learner.
RECURRENT: dict[str, Any] = {"pretrain": 0.0}

# docs/tracks.md gives the reasons. A step is one agent's.
TRACKS: dict[str, Any] = {
    "steps": 1_500_000,
    "distances": False,
    "bc_stop": False,
    "bc_batch": 500,
    "bc_iters": 10_000,
    "random_play": 0.0,
    "pretrain": 0.0,
    "team_reward": False,
    "kl_clip": 0.002,
    "ent_coef": 0.0,
    "bc_coef": 1.0,
    "dis_lr": 0.003,
}
VARIETY: dict[str, Any] = {"steps": 2_500_000, "bc_iters": 0, "lr": 0.3}

PAPER = {
    "steps": 55_000_000,
    "timesteps_per_batch": 1000,
    "hidden": (128, 128),
    "critic_hidden": (256, 256),
    "init_gain": 1.0,
    "plain_cloning": True,
    "normalize_obs": False,
    "lr": 0.1,
    "kl_clip": 0.001,
    "damping": 0.01,
    "gamma": 0.99,
    "gae_lambda": 1.0,
    "ent_coef": 0.0,
    "normalize_returns": False,
    "symmetries": "none",
    "bc_iters": 500,
    "bc_batch": 1000,
    "warmup": 10,
    "bc_coef": 0.0,
    "disc_hidden": (128, 128),
    "dis_lr": 0.1,
    "disc_batch": 1000,
    "pool_refresh": 0.1,
    "clip_logit": True,
    "grad_penalty": 0.0,
    "absorbing": False,
    "h_penalty": 0.0,
    "l2": 0.1,
}
PAPER_EXPERT = {"gamma": 0.95, "warmup": 0}
PAPER_CLONING = {"traj_limitation": 100, "lr": 0.01, "bc_iters": 20_000}


def unnamed_method(preset: str | None, env: EnvId) -> tuple[str, str | None]:
    """The algo and the preset of imitation with no --algo."""
    if env.of_tracks:
        return "variety", preset
    return "gail", AIDED if preset is None else AIDED_GPU if preset == GPU else preset


def defaults(
    method: Method,
    preset: str | None,
    env: EnvId | None = None,
    learned_reward: bool = False,
    clones: bool = True,
    network: str = MLP,
    recurrent: bool = False,
    episodes: int = 0,
) -> dict[str, Any]:
    presets = ["paper", GPU, *[AIDED, AIDED_GPU] * method.imitates]
    if preset not in (None, *presets):
        raise unknown("preset", preset, presets)
    external, large = bool(env and env.external), preset in (GPU, AIDED_GPU)
    if env and external and large:
        raise MairlError(
            f"--preset {GPU} needs a compiled env, and {env.name} steps in Python. Leave it out."
        )
    paper, expert = preset == "paper", not method.imitates
    many = (agents := len(env.spec.agents) if env else 0) > FEW_AGENTS
    crowded = many and network == Attention.name and not paper
    episode = env.spec.horizon if env else 0
    layers: list[tuple[dict[str, Any], bool]] = [
        ({"state_only": method.shaped}, not expert),
        (IMITATION, not expert and not paper),
        (WELL_CLONED, preset == AIDED and episodes >= MANY_EPISODES),
        (CLONED_ATTENTION, network == Attention.name and not expert),
        (UNCLONED, not expert and not clones and not paper),
        (PAPER, paper),
        (PAPER_EXPERT if paper else EXPERT, expert),
        (LEARNED_REWARD, learned_reward and not paper),
        (PAPER_CLONING, paper and not method.interacts),
        ({"keep": "blend"}, preset in (AIDED, AIDED_GPU)),
        ({"patience": PATIENCE}, preset in (AIDED, AIDED_GPU) and not external),
        (EXTERNAL | (EXTERNAL_EXPERT if expert else {}), external and not paper),
        (
            SHORT_EXTERNAL,
            external and episode <= SHORT_EPISODE and not (expert or paper or recurrent),
        ),
        (OPPOSED, bool(env and env.sides) and clones and not expert and not paper),
        (UNCLONED_EXTERNAL, external and not expert and not clones and not paper),
        (ZERO_SUM, method.zero_sum and not paper),
        (LARGE_BATCHES, large),
        (MANY_AGENTS, many),
        (ENCODED, network != MLP),
        (ATTENTION, network == Attention.name and not paper),
        (MANY_AGENTS_ATTENTION, crowded and not large),
        (
            {"lr": round(RATE_PER_AGENT * agents, 6)},
            crowded and bool(env and env.simulator == "built-in"),
        ),
        (CONVOLUTIONAL, network == Convolutional.name and not paper),
        (RECURRENT, recurrent),
        (DAGGER, method.queries_expert),
        (TRACKS, of_tracks := bool(env and env.of_tracks)),
        ({"timesteps_per_batch": SLOTS * episode * (1 + method.rolls_out)}, of_tracks),
        (VARIETY, method.closed_loop),
    ]
    values = {name: value for layer, applies in layers if applies for name, value in layer.items()}
    return {name: value for name, value in values.items() if STORED[name].scope.covers(method)}
