import inspect
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import docstring_parser
import pytest
from conftest import FIXTURES, ORIGINAL_PICKLE

import mairl
from mairl.cli import COMMANDS, as_typed, main, parse
from mairl.utils.parsers import flag

BAD_INPUT = [
    ("", "required: COMMAND"),
    ("imitate missing.pkl", "missing.pkl does not exist"),
    ("imitate taken", "is a folder"),
    ("expert simple_sprad", "Did you mean 'simple_spread'"),
    ("expert simple_spread --algo gail", "unknown algo 'gail'"),
    ("expert simple_spread --setps 5", "Did you mean '--steps'"),
    ("expert --setps 5 simple_spread", "Did you mean '--steps'"),
    ("expert simple_spread --steps 0", "--steps must be at least 1"),
    ("expert simple_spread --steps 1.5", "whole number"),
    ("expert simple_spread --steps 5 --num-timesteps 5", "two names"),
    ("expert simple_spread --lr nan", "finite number"),
    ("expert simple_spread --seed -1", "--seed must be at least 0"),
    ("expert simple_spread --preset fast", "unknown preset"),
    ("expert simple_spread --bc-iters 5", "--bc-iters cannot affect mack"),
    ("expert simple_spread --learner pop", "Choose from: acktr, ppo"),
    (
        "expert simple_spread --clip 0.1",
        "--clip cannot affect mack with acktr: it is for --learner",
    ),
    ("imitate simple_spread --algo bc --learner ppo", "--learner cannot affect bc"),
    ("expert simple_spread --num-envs 7", "does not divide"),
    ("expert simple_spread --steps 2000 --warmup 2", "never move"),
    ("expert simple_spread --identical F,T", "each of the 3 agents"),
    ("expert simple_tag --identical F,T,T,T", "prey_0 does not follow"),
    ("expert simple_spread --env-arg early_end", "KEY=VALUE"),
    ("expert simple_spread --env-arg early_end=maybe", "true or false"),
    ("expert simple_spread --env-arg erly_end=false", "Did you mean 'early_end'"),
    ("expert simple_tag --env-arg early_end=true", "no goal"),
    ("expert simple_spread --gpu-id first", "--gpu-id must be"),
    ("expert simple_spread --out taken --force", "not a mairl run"),
    ("expert simple_spread --out taken/notes.pkl/run", "cannot write"),
    ("imitate simple_spread --env simple_tag", "They fit simple_spread"),
    ("imitate simple_spread --env-arg N=10", "They fit simple_spread without --env-arg N."),
    ("imitate simple_spread --algo bc --steps 10", "--steps cannot affect bc"),
    ("imitate simple_spread --algo bc --bc-iters 0", "train nothing"),
    ("imitate simple_spread --algo constant --dis_lr 1", "cannot affect constant: it is for gail"),
    ("imitate simple_spread --algo bc --disc-type single", "cannot affect bc: it is for gail"),
    ("imitate simple_spread --disc-type dentralized", "Choose from: decentralized"),
    ("imitate simple_spread --algo airl --disc-type single", "unknown airl discriminator type"),
    ("imitate simple_spread --disc-type zero-sum", "needs two agents, and simple_spread has 3"),
    ("imitate simple_push --disc-type zero_sum --pool-refresh 1", "cannot affect zero-sum gail"),
    ("imitate simple_spread --algo codail --l2 0.1", "--l2 cannot affect codail"),
    ("imitate simple_spread --algo airl --rew-scale 0.1", "no opposing sides"),
    ("imitate simple_spread --algo airl --reward-from h", "Choose from: g, logit"),
    ("imitate simple_spread --l1 0.1", "See --help"),
    ("imitate simple_spread --fisher-rows 5000", "beyond the 1000 transitions"),
    ("expert simple_spread --gamma 0 --gae-lambda 0.5", "returns of one step"),
    ("imitate simple_spread --ret-threshold 1e3", "drops every episode"),
    ("imitate simple_push --absorbing false", "no episode ends early"),
    ("imitate --expert_path a.pkl", "unknown option '--expert-path'"),
    ("imitate simple_spread --out --force", "--out: expected one argument"),
    ("imitate simple_spread --distances -1", "unrecognized arguments: -1"),
    ("evolve simple_spread --steps 5", "Use --max-iter"),
    ("evolve simple_spread --f-f max", "Did you mean '--f-F'"),
    ("evaluate simple_spread", "give: expert --env simple_spread"),
    (f"resume {shlex.quote(str(FIXTURES / 'v1/sweep'))}", "repeat its command"),
    ("evaluate expert", "needs an env"),
    ("evaluate taken", "not a run"),
    ("evaluate taken/notes.pkl", "is not a pickle"),
    ("evaluate random --env simple_tag --episodes 0", "at least 1"),
    ("evaluate random --env simple_tag --agent 4=expert", "unknown agent"),
    ("evaluate random --env simple_tag --agent 3=expert --agent prey_0=random", "twice"),
    ("record random --env simple_tag --out demos.csv", ".npz or .pkl"),
    ("record random --env simple_tag --out taken/notes.pkl", "--force"),
    ("inspect taken", "not a run"),
    ("expert simple_spread --env-workers 2", "it is compiled"),
    ("expert mpe2/simple_spread_v4 --env-arg N=0", "N must be at least 1"),
    ("evaluate expert --env mpe2/simple_v3", "no expert ships"),
    ("imitate simple_spread --env mpe2/simple_spread_v4", "They fit simple_spread"),
    ("imitate simple_spread --algo ncdail --state-only true", "it is for gail, airl"),
    ("imitate simple_spread --episode-length 50", "marks its episodes"),
    ("compare random --demos simple_tag --features 16", "at most 15"),
    ("render expert", "needs an env"),
    ("render expert --env simple_tag --out film.avi", ".mp4 or .gif"),
    ("render expert --env simple_tag --out taken/notes.pkl/film.mp4", "cannot write"),
    ("render expert --env simple_tag --size 10", "--size must be at least 64"),
    ("render expert random random --env simple_tag --size 4096", "too large"),
    ("render simple_tag simple_push", "They fit simple_push"),
    ("render simple_tag --episodes 201", "only 200 episodes"),
    ("render simple_tag --seed 0", "--seed cannot affect a replay"),
    ("render simple_tag --det", "--det cannot affect a replay"),
    ("compare random", "needs --demos"),
    ("compare taken --demos simple_tag", "not a run"),
    ("compare missing --demos simple_tag", "does not exist"),
    ("compare random --demos simple_tag --env simple_push", "They fit simple_tag"),
    ("compare random --demos simple_tag --kl-formula paper", "Choose from: normalized, original"),
    ("compare random --demos simple_tag --out taken/notes.pkl --force", "must be a folder"),
    ("compare random --demos simple_tag --out taken/notes.pkl/report", "cannot write"),
    ("compare random --demos simple_tag --demonstrator missing", "does not exist"),
]


@pytest.fixture
def taken():
    Path("taken").mkdir()
    Path("taken/notes.pkl").write_text("mine")


@pytest.mark.parametrize(("line", "message"), BAD_INPUT)
def test_bad_input_is_named_and_changes_nothing(line, message, capsys, taken):
    assert main(shlex.split(line)) == 2
    out, err = capsys.readouterr()
    assert not out and message in err and len(err.splitlines()) == 1
    assert sorted(map(str, Path().rglob("*"))) == ["taken", "taken/notes.pkl"]
    assert Path("taken/notes.pkl").read_text() == "mine"


def test_help_inspect_and_bad_input_never_load_tensorflow(taken):
    run = shutil.copytree(FIXTURES / "v1/airl", "run")
    lines = [shlex.split(line) for line, _ in BAD_INPUT]
    lines += [["envs"], ["inspect", str(ORIGINAL_PICKLE)], ["inspect", run]]
    lines += [
        ["expert", "simple_tag", "--out", run],
        ["render", "simple_tag", "--size=64", "--episodes=1"],
    ]
    lines += [["imitate", "--help"]]
    script = (
        "import atexit, sys; from mairl.cli import main\n"
        "atexit.register(lambda: print('loaded:', 'tensorflow' in sys.modules))\n"
        f"for words in {lines!r}: main(words)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "--traj-limitation" in done.stdout and done.stdout.endswith("loaded: False\n")


def test_hyphens_and_underscores_both_work_and_values_are_left_alone():
    words = "imitate a_b.pkl --traj_limitation 5 --env_arg=early_end=0 --ret-threshold -1e2"
    assert parse(words.split()) == {
        "command": "imitate",
        "demos": ["a_b.pkl"],
        "traj_limitation": "5",
        "env_arg": ["early_end=0"],
        "ret_threshold": "-1e2",
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("imitate --distances a.pkl", {"distances": "true", "demos": ["a.pkl"]}),
        ("imitate --distances False a.pkl", {"distances": "False", "demos": ["a.pkl"]}),
        ("imitate a.pkl --state_only", {"state_only": "true"}),
        ("evolve --recurrent w --debug=no", {"recurrent": "true", "debug": "no", "env": "w"}),
        ("evolve w --recurrent true --debug", {"recurrent": "true", "debug": "true"}),
        ("imitate --distances -- --a_b.pkl", {"distances": "true", "demos": ["--a_b.pkl"]}),
    ],
)
def test_a_switch_stands_alone_or_takes_a_value(line, expected):
    assert expected.items() <= parse(line.split()).items()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_describes_every_keyword_as_the_docstring_does(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    shown, function = " ".join(capsys.readouterr().out.split()), getattr(mairl, command)
    docstring = docstring_parser.parse(function.__doc__)
    assert docstring.short_description in shown
    for index, argument in enumerate(docstring.params):
        if not argument.arg_name.startswith("*"):
            assert (
                flag(argument.arg_name)
                if index > (command == "simulate")
                else argument.arg_name.upper()
            ) in shown
            assert " ".join(argument.description.split()).rstrip(".") in shown


@pytest.mark.parametrize("command", ["expert", "imitate", "evolve"])
def test_help_gives_the_defaults_that_run(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    text = capsys.readouterr().out.partition("the method's options")[2]
    shown = dict(re.findall(r"(?ms)^  (--[\w-]+) .*?\(default: ([^()]*)\)$", text))
    algo = {"algo": "gail"} if command == "imitate" else {}
    settings = inspect.unwrap(getattr(mairl, command))("simple_spread", **algo).root.settings
    by_task = {"network", "traj_limitation", "identical", "absorbing_state"}
    by_task |= {"match_noise", "mixture"}
    expected = {flag(k): as_typed(v) for k, v in settings.items() if k not in by_task}
    assert {name: shown[name] for name in expected} == expected
    assert command == "evolve" or "--learner acktr|ppo" in text


def test_a_file_in_place_of_a_module_is_named():
    Path("lab.py").write_text("raise SystemExit")
    with pytest.raises(mairl.MairlError, match="lab:make"):
        mairl.expert("lab.py:make")


def test_a_dashboard_that_cannot_be_served_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    with pytest.raises(mairl.MairlError, match="pip install bokeh"):
        mairl.sweep(FIXTURES / "v1/sweep/sweep.toml", dashboard=True)


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        ("envs", {"envs"}),
        ("inspect simple_tag", {"kind", "env", "episodes", "steps", "agents", "returns"}),
        ("record random --env simple_push --episodes 2", {"path", "episodes"}),
        ("render simple_push --episodes 1 --size 64", {"path", "frames", "returns"}),
        (
            "evaluate random --env simple_push --episodes 1",
            {"env", "episodes", "returns", "stderr", "mean_length"},
        ),
    ],
)
def test_json_is_one_object_and_text_is_the_default(line, keys, capsys):
    assert main([*line.split(), "--json"]) == 0
    assert keys <= json.loads(capsys.readouterr().out, parse_constant=pytest.fail).keys()
    assert main(line.split()) == 0
    assert capsys.readouterr().out.count("simple_") >= 1


def test_ctrl_c_saves_and_tensorflow_stays_quiet(plain_environment):
    command = "-m mairl expert mpe2/simple_v3 --steps 1e9 --hidden 8 --out run"
    with subprocess.Popen(
        [sys.executable, *command.split()],
        stderr=subprocess.PIPE,
        text=True,
        env=plain_environment,
        # A test runner in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while not Path("run/metrics.jsonl").exists() and process.poll() is None:
                time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            lines = process.communicate(timeout=120)[1].splitlines()
        finally:
            process.kill()
    assert process.returncode == 130
    assert {line.split(":")[0] for line in lines} == {"device", "mack", "mairl"}
    described = mairl.inspect("run")
    last_logged = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert described["steps"] == last_logged["steps"] > 0 and not described["complete"]
    assert described["checkpoint"] in lines[-1]
    assert "stopped by KeyboardInterrupt" in Path("run/log.txt").read_text().splitlines()[-1]


def test_a_name_that_the_console_lacks_is_escaped(tmp_path):
    (tmp_path / "a.csv").write_text("episode,step,agent,obs\n0,0,話者,1\n0,1,話者,2", "utf-8")
    command = [sys.executable, "-m", "mairl", "inspect", "a.csv"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert done.returncode == 0 and rb"\u8a71\u8005" in done.stdout
