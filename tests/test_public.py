"""The public surface. Names may be added here, but programs rely on those that stand."""

import dataclasses
import inspect
import re
from pathlib import Path

import mairl
from mairl import arguments
from mairl.options import OPTIONS, flag

SIGNATURES = {
    "envs": "",
    "expert": "env algo out env_arg preset gpu_id force options",
    "imitate": "demos algo disc_type env out env_arg preset gpu_id force options",
    "record": "policy env episodes out env_arg seed gpu_id force options",
    "evaluate": "policy env episodes num_trajs agent env_arg seed gpu_id options",
    "inspect": "path",
    "load_reward": "run gpu_id options",
}
FIELDS = {
    "Run": "path env algo steps evaluations symmetries",
    "Evaluation": "env env_args agents episodes returns stderr mean_length reward_correlation",
}


def test_public_names():
    others = {"MairlError", "MairlWarning", "Reward", "__version__"}
    assert set(mairl.__all__) == {*SIGNATURES, *FIELDS, *others}
    for name, expected in SIGNATURES.items():
        assert list(inspect.signature(getattr(mairl, name)).parameters) == expected.split()
    for name, expected in FIELDS.items():
        assert [each.name for each in dataclasses.fields(getattr(mairl, name))] == expected.split()


def test_a_rewards_public_names(gail_run):
    reward = mairl.load_reward(gail_run)
    assert [name for name in dir(reward) if name[0] != "_"] == ["agents", "at_end", "env"]
    expected = ["obs", "actions", "next_obs", "terminated"]
    assert list(inspect.signature(reward).parameters) == expected


def test_every_keyword_is_a_flag():
    for name, parser in arguments.build()[1].items():
        keywords = SIGNATURES[name].replace("options", "").split()[1:]
        assert set(map(flag, keywords)) <= set(re.findall(r"--[\w-]+", parser.format_help()))


def test_the_manual_lists_every_training_option():
    page = (Path(__file__).parent.parent / "docs/commands.md").read_text()
    assert [name for name in OPTIONS if f"`{flag(name)}`" not in page] == []
