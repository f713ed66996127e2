"""--styles: a latent code that a team keeps for an episode, found by EM with no labels.

A mixture of Gaussians is fitted to the episodes twice: by how the agents act, and by where they go.
The labels that are kept are those under which linear policies find held-out actions likelier.
A network is a poor judge of that, since it reads the style from the state after a few steps.
"""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from mairl.algorithms.transitions import Transitions

COMPONENTS = 3  # principal ones of an episode's statistics, at most
EPISODES_EACH = 5  # that a style needs for each of those
INPUTS = 32  # of a linear policy, at most
FOLDS = 10
PRIOR = 5  # episodes' worth of all the data, towards which a style's linear policy is drawn
RIDGE = 0.01


class Played(NamedTuple):
    """An agent's standardised steps, as one array [steps, features] for each episode."""

    obs: list[np.ndarray]
    action: list[np.ndarray]


def played_by(obs: np.ndarray, action: np.ndarray, acts: np.ndarray, lengths: np.ndarray) -> Played:
    """Return an agent's steps. An episode in which it never acted gets one blank step."""
    rows = np.flatnonzero(acts[: lengths.sum()])
    obs, action = obs[rows].astype(np.float32), action[rows].astype(float)
    if min(obs.shape) > INPUTS:
        obs = PCA(INPUTS, random_state=0).fit_transform(obs)
    if len(rows):
        obs = obs / np.maximum(obs.std(axis=0), 1e-6) * (np.ptp(obs, axis=0) > 0)
        # One scale for all of an action's numbers, so that rare choices are not magnified.
        action = action / max(np.sqrt(action.var(axis=0).sum()), 1e-6)
    ends = np.searchsorted(rows, np.cumsum(lengths)[:-1])
    parts = (np.split(each, ends) for each in (obs, action))
    return Played(*([x if len(x) else np.zeros([1, x.shape[1]]) for x in xs] for xs in parts))


def how_they_act(groups: list[list[Played]]) -> np.ndarray:
    """Return each episode's mean products of successive actions: of choices, their frequencies."""

    def products(action: np.ndarray) -> np.ndarray:
        steps = np.c_[action, np.ones(len(action))]
        return (steps[:-1].T @ steps[1:]).ravel() / len(action)

    found = np.hstack([np.mean([list(map(products, x.action)) for x in g], 0) for g in groups])
    return np.sign(found) * np.sqrt(np.abs(found))  # which evens the variances of counts


def where_they_go(agents: list[Played]) -> np.ndarray:
    """Return each episode's mean log size of each observed number, which shows what is reached."""
    return np.hstack([[np.log(np.abs(x) + 0.05).mean(0) for x in each.obs] for each in agents])


def beyond_the_start(statistics: np.ndarray, agents: list[Played]) -> np.ndarray:
    """Return them less what the first observations predict, such as a goal, which is no style."""
    first = np.hstack([[x[0] for x in each.obs] for each in agents])
    ridge = RidgeCV(np.logspace(-1, 6, 8), alpha_per_target=True).fit(first, statistics)
    return statistics - ridge.predict(first).reshape(statistics.shape)


def clusters(statistics: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return each episode's component of a mixture of Gaussians. None is left empty."""
    size = np.clip(len(statistics) // (EPISODES_EACH * count), 1, COMPONENTS)
    with warnings.catch_warnings(action="ignore"):  # of episodes that are all alike
        points = PCA(min(size, statistics.shape[1]), random_state=0).fit_transform(statistics)
        points /= max(points[:, 0].std(), 1e-9)
        how = {"n_init": 20, "init_params": "k-means++", "reg_covar": 1e-3}
        mixture = GaussianMixture(count, random_state=seed % 2**32, **how)
        labels = mixture.fit_predict(points)
    for empty in np.setdiff1d(range(count), labels):
        can_move = np.bincount(labels)[labels] > 1
        labels[np.argmin(np.where(can_move, mixture.score_samples(points), np.inf))] = empty
    return labels


def held_out_likelihood(agent: Played, labels: np.ndarray) -> float:
    """Return the actions' cross-validated log-likelihood, under each style's linear Gaussian."""
    inputs = 1 + agent.obs[0].shape[1]
    size = inputs + agent.action[0].shape[1]
    moments = np.zeros([labels.max() + 1, FOLDS, size, size])
    for index, (label, obs, action) in enumerate(zip(labels, *agent, strict=True)):
        steps = np.c_[np.ones(len(obs)), obs, action]
        moments[label, index % FOLDS] += steps.T @ steps
    others = moments.sum(1, keepdims=True) - moments + PRIOR * moments.sum((0, 1)) / len(labels)
    fitted = others / others[..., :1, :1] + RIDGE * np.eye(size)

    def likelihood(columns: int) -> float:
        held, own = moments[..., :columns, :columns], fitted[..., :columns, :columns]
        error = np.sum(np.linalg.inv(own) * held)
        return -float(error + np.sum(held[..., 0, 0] * np.linalg.slogdet(own)[1])) / 2

    return likelihood(size) - likelihood(inputs)


@threadpool_limits.wrap(1)  # on such small arrays, threads only wait for each other
def find_styles(demos: Transitions, lengths: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return the style of each episode. The commonest is 0, and none is left without an episode."""
    acts = iter(demos.alive.numpy()[..., 0])
    groups = [
        [played_by(x, y, next(acts), lengths) for x, y in zip(*map(np.asarray, own), strict=True)]
        for own in zip(demos.obs, demos.action, strict=True)
    ]
    agents = [agent for group in groups for agent in group]
    views = how_they_act(groups), where_they_go(agents)
    styles = max(
        (clusters(beyond_the_start(each, agents), count, seed) for each in views),
        key=lambda labels: sum(held_out_likelihood(agent, labels) for agent in agents),
    )
    return np.argsort(np.argsort(-np.bincount(styles), kind="stable"))[styles]
