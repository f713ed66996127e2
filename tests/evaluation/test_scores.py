"""A score's 0 and 1 are whole episodes, and differ by more than noise. All episodes are used."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import TINY, plan_imitate, start, step

import mairl
from mairl import Evaluation, MairlError, MairlWarning
from mairl.evaluation.report.returns import score, why_no_score

CARTPOLE = "gym/CartPole-v1"


def evaluation(mean, deviation, episodes, **more):
    error = deviation / episodes**0.5 if episodes > 1 else None
    return Evaluation("env", {}, ["a"], episodes, [mean], [error], 10.0, **more)


@pytest.mark.parametrize(
    ("expert", "expected"),
    [
        (evaluation(24, 10, 20), None),
        (evaluation(35, 0, 1), None),  # one lucky episode of random play
        (evaluation(31, 0.1, 2), None),  # and two that happen to agree
        (evaluation(30, 10, 100), 0.5),
        (evaluation(120, 0, 1), 0.05),
    ],
)
def test_a_score_needs_an_expert_that_is_clear_of_noise(expert, expected):
    random = evaluation(20, 10, 100)
    assert score(evaluation(25, 10, 100), expert, random) == expected
    assert ("noise" in (why_no_score(expert, random) or "")) == (expected is None)


def test_opponents_get_no_score():
    expert, random = (evaluation(x, 1, 100, opposed=True) for x in (9, 0))
    assert score(expert, expert, random) is None


def balanced(lengths, **options):
    steps = sum(lengths)
    obs, actions = np.zeros([steps, 4]), np.arange(steps) % 2
    return mairl.make_demos(obs, actions, np.ones(steps), lengths=lengths, force=True, **options)


@pytest.mark.parametrize("flags", [None, [False] * 3, [False, False, True]])
def test_clips_give_no_score(flags):
    with pytest.warns(MairlWarning, match="clips"):
        plan = plan_imitate(balanced([40, 77, 120], terminated=flags), env=CARTPOLE)
    assert plan.expert is None and plan.demos.terminated.tolist() == (flags or [False] * 3)


def test_whole_episodes_give_one_beside_an_unfinished_last():
    path = balanced([500, 300, 20], terminated=[False, True, False])
    assert plan_imitate(path, env=CARTPOLE).expert.returns == [400]
    assert plan_imitate(balanced([40, 60]), env=CARTPOLE, ends="terminated").expert.returns == [50]


@pytest.mark.filterwarnings("ignore::mairl.MairlWarning")
def test_where_ends_are_unknown_ending_neither_pays_nor_costs(monkeypatch):
    options = TINY | {"timesteps_per_batch": 160, "pretrain": 0, "algo": "gail"}
    with pytest.raises(MairlError, match=r"--hold-ends cannot act until .* --ends"):
        plan_imitate(balanced([40, 60]), env=CARTPOLE, hold_ends=False)
    seen = []

    class Watching(mairl.Acktr):
        def update(self, state, policy, steps, *_):
            seen.append([bool(tf.reduce_any(x)) for x in (steps.terminated, steps.truncated)])
            return state, policy, {}

    monkeypatch.setattr("mairl.utils.graph.compiled", lambda function, *_: function)
    for ends in (None, "terminated"):
        demos = balanced([40, 60])
        plan = plan_imitate(demos, env=CARTPOLE, ends=ends, learner=Watching(), **options)
        step(plan.root, *start(plan.root, plan.demos))
        assert plan.root.absorbs == bool(ends)
    assert seen == [[False, True], [True, False]]


@pytest.mark.filterwarnings("ignore::mairl.MairlWarning")
def test_all_episodes_are_used_but_in_the_papers_setting():
    path = balanced([2] * 2000, terminated=[True] * 2000)
    for options, kept in (({}, 2000), ({"preset": "paper"}, 200), ({"traj_limitation": 9}, 9)):
        assert plan_imitate(path, env=CARTPOLE, **options).demos.episodes == kept
