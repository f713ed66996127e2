"""The manual's links, and its commands at a small budget."""

import re
import shlex
from pathlib import Path

import pytest

import mairl
from mairl.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("results/*.md"))]
PAGES.append(ROOT / "results/papers/README.md")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def commands(name):
    page = (ROOT / "docs" / name).read_text().replace("\\\n", "")
    return [shlex.split(line) for line in re.findall(r"^mairl (.*)", page, re.MULTILINE)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), (name, anchor)


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_tutorial_leads_from_a_pickle_to_a_video_and_tables():
    for words in commands("tutorial.md"):
        small = {
            "imitate": "--bc-iters 20 --symmetries none" + " --steps 1000" * ("bc" not in words),
            "render": "--size 64",
            "compare": "--episodes 10",
        }
        assert main([*words, *small.get(words[0], "").split()]) == 0
    assert Path("gail.mp4").stat().st_size
    assert "held out" in Path("report/report.html").read_text()


@pytest.mark.parametrize(
    ("page", "index"),
    [("README.md", 0), ("docs/commands.md", 0), ("docs/reward.md", 0), ("docs/own-env.md", 1)],
)
def test_python_examples_run(page, index, monkeypatch, capsys):
    small = {"steps": 1000, "hidden": 4, "bc_iters": 0, "algo": "airl"}
    imitate = mairl.imitate
    monkeypatch.setattr(mairl, "imitate", lambda demos, **given: imitate(demos, **given | small))
    mairl.record("expert", env="simple_spread", out="experts.pkl")
    example, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[index], {}
    exec(example, names)
    assert capsys.readouterr().out or not names["env"].agents


def test_the_originals_flags_carry_over():
    [words] = commands("original.md")
    assert main([*words, "--num_timesteps=1000", "--bc_iters=1", "--hidden=4", "--out=run"]) == 0
    assert mairl.inspect("run")["steps"] == 1000
