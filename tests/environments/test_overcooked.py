"""Overcooked's rules, observations and picture, and files that hold actions alone."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from pettingzoo.test import parallel_api_test

import mairl
from mairl import MairlError
from mairl.data.demo_files import read_demos
from mairl.environments.factory import make_env
from mairl.environments.overcooked import layouts, picture
from mairl.environments.overcooked.layouts import DISH, NOTHING, ONION, SOUP
from mairl.environments.registry import resolve_env
from mairl.evaluation.report.returns import recorded_returns
from mairl.utils import graph

# XXPXX
# O  2O
# X1  X
# XDXSX
ROOM, RING = "overcooked/cramped_room", "overcooked/coordination_ring"
WORDS = {
    "n": "[0, -1]",
    "s": "[0, 1]",
    "e": "[1, 0]",
    "w": "[-1, 0]",
    ".": "[0, 0]",
    "i": "'INTERACT'",
}
FILL = "nwieni" + "wieni" * 2
ONE_SOUP = FILL + "ws" + "i" + "ne" + "n" + "." * 13 + "i" + "sesi"


def numbers(first, second=""):
    return np.array(
        [list(map("nsew.i".index, x.ljust(len(first), "."))) for x in (first, second)]
    ).T


@pytest.fixture(scope="module")
def play():
    """The last state and each step's reward, after the players' moves from a changed start."""
    env = make_env(resolve_env(ROOM, {}))
    step = graph.compiled(env.step)

    def played(first, second="", **start):
        state, paid = (
            env.reset(None, 1)._replace(**{k: tf.constant([v]) for k, v in start.items()}),
            [],
        )
        for joint in numbers(first, second):
            state, reward, _ = step(state, (tf.one_hot(joint[:, None], 6),), None)
            paid.append(reward.numpy()[:, 0].tolist())
        return tf.nest.map_structure(lambda x: x.numpy()[0].tolist(), state._asdict()), paid

    return played


def test_a_soup_cooks_for_twenty_steps_from_the_third_onion_and_pays_both(play):
    assert [play(FILL)[0][name] for name in ("onions", "cooked")] == [[3], [1]]
    state, paid = play(ONE_SOUP)
    assert paid == [[0, 0]] * (len(ONE_SOUP) - 1) + [[20, 20]]
    assert (state["held"], state["onions"], state["cooked"]) == ([NOTHING] * 2, [0], [0])
    early = ONE_SOUP.replace("." * 13, "." * 12)
    assert play(early)[0]["held"] == [DISH, NOTHING]


def test_a_full_pot_takes_no_onion_and_the_hatch_only_soup(play):
    assert play("i", cell=[7, 13], held=[ONION, 0], onions=[3])[0]["held"] == [ONION, 0]
    state, paid = play("s.", "si", cell=[7, 13], held=[0, DISH])
    assert state["held"] == [0, DISH] and not np.any(paid)


@pytest.mark.parametrize(
    ("cells", "moves", "after"),
    [
        ([6, 8], "ew", [6, 8]),
        ([6, 7], "ew", [6, 7]),
        ([6, 7], "ee", [7, 8]),
        ([6, 7], "e.", [6, 7]),
        ([6, 7], "ns", [6, 12]),
    ],
)
def test_players_turn_always_and_neither_share_nor_swap_cells(play, cells, moves, after):
    state, _ = play(*moves, cell=cells)
    assert state["cell"] == after
    assert state["facing"] == ["nsew.".index(move) % 4 for move in moves]


def test_the_first_player_interacts_first():
    env = make_env(resolve_env("overcooked/forced_coordination", {}))
    facing = env.reset(None, 1)._replace(cell=[[13, 11]], facing=[[3, 2]])
    both = (tf.one_hot([[5], [5]], 6),)
    for held, after in ([SOUP, 0], [0, SOUP]), ([0, SOUP], [0, 0]):
        state = facing._replace(held=[held])
        state = state._make(map(tf.convert_to_tensor, state))
        assert env.step(state, both, None)[0].held.numpy().tolist() == [after]


@pytest.mark.parametrize("name", layouts.NAMES)
def test_observations_lose_nothing_and_are_from_each_players_side(name):
    env, rng, count = make_env(resolve_env(name, {})), np.random.default_rng(0), 500
    first, floor = env.reset(None, count), env.layout.find(layouts.FLOOR)
    highs = 4, 4, 4, 4, 21
    drawn = (
        rng.integers(high, size=x.shape, dtype=np.int32)
        for x, high in zip(first[1:], highs, strict=True)
    )
    state = first._make(map(tf.constant, [np.int32(rng.choice(floor, [count, 2])), *drawn]))
    [obs] = env.observe(state)
    sizes = list(map(len, env.layout.features.values()))
    parts = dict(zip(env.layout.features, np.split(obs[0], np.cumsum(sizes), axis=1), strict=False))

    def read(*names):
        return np.stack(
            [parts[x] @ [20 if v is None else v for v in env.layout.features[x]] for x in names], 1
        )

    for field in ("cell", "facing", "held"):
        assert (read(field, f"partner's {field}") == getattr(state, field)).numpy().all()
    for word, values in {
        "item": state.items,
        "onions": state.onions,
        "cooked": state.cooked,
    }.items():
        assert read(*(f"{word} {k}" for k in range(values.shape[1]))) == pytest.approx(
            values.numpy(), abs=1e-4
        )
    swapped = state._replace(**{k: getattr(state, k)[:, ::-1] for k in ("cell", "facing", "held")})
    assert np.array_equal(env.observe(swapped)[0], obs[::-1])


def test_it_has_pettingzoos_interface_and_a_picture():
    env = mairl.parallel_env(ROOM, horizon=9, render_mode="rgb_array")
    parallel_api_test(env, num_cycles=12)
    env.reset()
    for move in numbers("nwi"):
        env.step(dict(zip(env.agents, move, strict=True)))
    shown, side = env.render(), picture.TILE // 2
    assert shown.shape == (4 * side, 5 * side, 3)
    # The onion is in its hands, west of the middle of the cell (1, 1).
    assert "#{:02x}{:02x}{:02x}".format(*shown[3 * side // 2, round(1.2 * side)]) == picture.ONION


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    """A game with a soup that runs past the time limit, and a short one."""
    actions, out = (
        np.vstack([numbers(ONE_SOUP.ljust(60, ".")), numbers("ee")]),
        tmp_path_factory.mktemp("games"),
    )
    return mairl.make_demos(
        None, actions, lengths=[60, 2], env=ROOM, env_arg={"horizon": 45}, out=out / "a.npz"
    )


def test_actions_alone_are_played_back_and_a_long_game_counts_for_its_share(games):
    demos = read_demos(games)
    assert demos.lengths.tolist() == [60, 2] and demos.returns.tolist() == [[20, 20], [0, 0]]
    assert np.array_equal(demos.obs[0][0], demos.obs[0][60])
    assert demos.final_obs[0][1, :6].argmax() == 5  # two cells east
    assert recorded_returns(demos).returns == [15, 15]
    assert mairl.render(games, size=64, out="a.gif").returns == [[[20, 20], [0, 0]]]


@pytest.mark.parametrize(
    ("actions", "more", "message"),
    [
        ([[0, 6]] * 3, {}, "step 0, agent 1: 'actions' must be a whole number from 0 to 5"),
        ([[0, 1, 2]] * 3, {}, r"action widths \[1, 1, 1\]"),
        ({"player_0": [0] * 3, "player_1": [0] * 2}, {}, "has 2 steps, and lengths adds up to 3"),
        ([[0, 1]] * 3, {"rewards": [0, 20, 0]}, "step 1, agent 0: 'rewards' differs"),
        ([[0, 1]] * 3, {"env": None}, "give actions and an env"),
    ],
)
def test_actions_that_cannot_be_played_back_are_refused(actions, more, message):
    with pytest.raises(MairlError, match=message):
        mairl.make_demos(None, actions, **{"lengths": [3], "env": ROOM} | more)
    assert not list(Path().glob("*.npz"))


def trials():
    """Made-up games in the columns of the published file."""
    played = [
        ("random0", 2, "nn", "ss"),
        ("cramped_room", 7, ONE_SOUP, ""),
        ("cramped_room", 2, "e", "w"),
    ]
    return pd.DataFrame(
        {
            "cur_gameloop": float(step),
            "joint_action": "[{}, {}]".format(*(WORDS["nsew.i"[each]] for each in joint)),
            "layout_name": layout,
            "state": "{'players': []}",
            "workerid_num": pair,
            "reward_norm": 20.0 * (step == len(ONE_SOUP) - 1),
        }
        for layout, pair, *moves in played
        for step, joint in enumerate(numbers(*moves))
    )


def test_the_published_table_gives_the_games_of_the_layout_that_is_named():
    Path("trials.pickle").write_bytes(pickle.dumps(trials()))
    found = mairl.inspect("trials.pickle", env=ROOM, env_arg={"horizon": 1})
    assert found["warnings"] == []
    assert (found["episodes"], found["steps"], found["returns"]) == (2, len(ONE_SOUP) + 1, [10, 10])
    for env in None, RING:
        with pytest.raises(MairlError, match="cramped_room, overcooked/forced_coordination"):
            mairl.inspect("trials.pickle", env=env)


def test_a_game_of_that_table_that_lacks_a_step_is_refused():
    trials().drop(5).to_csv("trials.csv")
    with pytest.raises(MairlError, match="pair 7 lacks step 3"):
        mairl.inspect("trials.csv", env=ROOM)


def test_a_file_of_the_same_sizes_is_not_taken_for_overcooked(games, pickled):
    demos = read_demos(games)
    own = {"ob": [each[:9] for each in demos.obs], "ac": list(demos.actions[:9].T)}
    assert mairl.inspect(pickled([own]), axes="episode,agent,step")["env"] is None
    named = mairl.make_demos(None, numbers("nw"), lengths=[2], env=ROOM, out="a.pkl")
    assert mairl.inspect(named)["env"] == ROOM
