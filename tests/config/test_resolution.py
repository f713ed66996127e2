"""Defaults resolve in one order, and an option that is given at its default changes nothing."""

from functools import partial
from typing import ClassVar

import pytest
from tiny import configured, plan_expert, plan_imitate, root_of

import mairl
from mairl.algorithms.configuration import configure
from mairl.api.plans import Unrecorded
from mairl.config.task import Task
from mairl.environments.registry import resolve_env

ENVS = {
    "navigation": ("simple_spread", {}, {}),
    "sides": ("simple_push", {}, {}),
    "crowd": ("simple_spread", {"N": 8}, {}),
    "attention": ("simple_spread", {"N": 8}, {"network": "attention"}),
    "recurrent": ("simple_speaker_listener", {}, {"recurrent": True}),
    "external": ("gym/CartPole-v1", {}, {}),
}
METHODS = [
    *((algo, "acktr") for algo in ("mack", "gail", "airl", "codail", "constant")),
    *((algo, "ppo") for algo in ("mack", "gail")),
    ("bc", None),
    ("dagger", None),
]


def assert_defaults_change_nothing(resolve):
    """`resolve` returns the algorithm for some options."""
    usual = resolve()
    for given in *({name: value} for name, value in usual.settings.items()), usual.settings:
        again = resolve(**given)
        assert (again.settings, again.task.changed) == (usual.settings, usual.task.changed), given


@pytest.mark.parametrize(
    ("algo", "learner", "kind"),
    [(*row, kind) for row in METHODS for kind in ENVS if (row[0], kind) != ("codail", "external")],
)
def test_an_option_at_its_default_changes_nothing(algo, learner, kind):
    name, args, options = ENVS[kind]
    env, root = resolve_env(name, args), root_of(algo)
    presets = [None, "paper"] + ["aided"] * root.imitates + ["gpu"] * (kind == "navigation")

    def resolve(preset, **given):
        task = Task(env, root.imitates, preset=preset, episodes=200 * root.imitates)
        return configure(root, task, options | {"learner": learner} | given)

    for preset in presets:
        assert_defaults_change_nothing(partial(resolve, preset))


def test_the_default_method_is_the_same_with_any_of_its_options_given():
    demos = Unrecorded(resolve_env("simple_spread", {}), 200)
    assert_defaults_change_nothing(lambda **given: plan_imitate(demos, **given).root)
    usual, given = (plan_imitate("simple_spread", **each).root for each in ({}, {"bc_iters": 4000}))
    assert given == usual and usual.steps == 1_000_000 and not given.task.changed


def test_a_default_that_follows_from_another_option_can_be_given_too():
    for options in {"bc_iters": 0}, {"steps": 10_000}, {"timesteps_per_batch": 64}:
        assert_defaults_change_nothing(partial(configured, preset="aided", **options))


class Layered(mairl.Bc):
    by_part = mairl.option("part")
    by_task = mairl.option("part")
    by_preset = mairl.option("part")
    by_user = mairl.option("part")
    presets: ClassVar = {"my-own": {"by_preset": "preset", "by_user": "preset"}}

    def task_defaults(self):
        return dict.fromkeys(["by_task", "by_preset", "by_user"], "task")


@pytest.mark.parametrize("given", ["user", "part"])
def test_defaults_resolve_as_the_parts_the_tasks_the_presets_and_the_users(given):
    found = plan_imitate("simple_push", algo=Layered, preset="my-own", by_user=given).root
    values = found.by_part, found.by_task, found.by_preset, found.by_user
    assert values == ("part", "task", "preset", given) and found.task.changed == ("by_user",)


def test_a_built_in_option_resolves_in_that_order_too():
    cases = {}, {"preset": "paper"}, {"preset": "paper", "gamma": 0.5}
    far = [plan_expert("gym/CartPole-v1", **each).root.learner.gamma for each in cases]
    assert [plan_expert("simple_push").root.learner.gamma, *far] == [0.9, 0.97, 0.95, 0.5]


def test_objects_and_names_give_the_same_algorithm():
    def chosen(**options):
        return plan_imitate("simple_push", **options).root

    named = chosen(algo="airl", learner="ppo", clip=0.123)
    assert named.learner.clip == 0.123 and named.task.changed == ("clip",)
    assert named == chosen(algo=mairl.Airl(learner=mairl.Ppo(clip=0.123)))
    assert named == chosen(algo=mairl.Airl, learner=mairl.Ppo, clip="0.123")
    assert named != chosen(algo="airl", learner="ppo")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algo": "bc", "d_iters": 2}, "--d-iters cannot affect bc: it is for gail"),
        ({"algo": "gail", "clip": 0.1}, "cannot affect gail with acktr: it is for --learner ppo"),
        ({"learner": "ppo", "kl_clip": 0.1}, "--kl-clip cannot affect gail with ppo"),
        ({"learner": mairl.Ppo(clip=0.1), "clip": 0.3}, "given to ppo, and also apart"),
        ({"learner": mairl.Ppo(clip=-1)}, "--clip"),
        ({"learner": mairl.Adam}, "needs a subclass of mairl.Learner"),
        ({"learner": "sac"}, "unknown learner 'sac'"),
        ({"optimizer": "adam"}, "acktr steps in K-FAC's trust region"),
        ({"algo": mairl.Mack}, "is an algorithm for mairl expert"),
        ({"steps": 10, "num_timesteps": 10}, "given under two names"),
    ],
)
def test_parts_and_options_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(mairl.MairlError, match=message):
        plan_imitate("simple_push", **options)
