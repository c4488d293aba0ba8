import re
import runpy
import shlex
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from ase_excited import load
from ase_excited.cli.main import COMMANDS, _parser, main
from ase_excited.dynamics import store as runs
from ase_excited.io import dataset_file, extxyz
from ase_excited.learning import rounds
from ase_excited.qm import store as labels
from ase_excited.runtime import model_file
from ase_excited.sharc import steps
from ase_excited.training.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


SLOW = ("train", "learning-curve", "label", "learn")  # their own tests run these in small
OUTPUT_FLAGS = ("-o", "--plot", "--path")


def run_line(line):
    """Run a command if its input is there. One that needs the reader's files is only parsed."""
    program, *words = shlex.split(line, comments=True) or [""]
    if program == "python" and words[0] == "-c":
        exec(words[1], {})
    if program != "ase-excited":
        return
    _parser(words[0]).parse_args(words)
    inputs = [word for before, word in pairwise(words) if before not in OUTPUT_FLAGS]
    files = [word for word in inputs if re.search(r"/|\.[a-z]", word)]
    if words[0] not in SLOW and all(Path(file).exists() for file in files):
        assert main(words) == 0, line


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_prints_no_nan(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                run_line(line)
            continue
        for extra in ("mudslide", "pyscf"):
            if extra in code:
                pytest.importorskip(extra)
        exec(compile(code, page.name, "exec"), names)
    assert not re.search(r"\bnan\b", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_command_is_in_the_manual():
    text = "".join(page.read_text() for page in PAGES)
    assert [
        name for name in COMMANDS if f"ase-excited {name} " not in text.replace("\n", " ")
    ] == []


def test_the_table_of_formats_has_the_versions_that_are_written():
    listed = re.findall(r"^\| [^|]+ \| (\d+) \|", (ROOT / "docs/formats.md").read_text(), re.M)
    plain = [module.VERSION for module in (model_file, dataset_file, extxyz)]
    in_folders = [module.FORMAT_VERSION for module in (runs, labels, rounds, steps)]
    assert list(map(int, listed)) == plain + in_folders


def test_every_training_setting_is_documented():
    text = (ROOT / "docs" / "training.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in text] == []


def test_the_example_retrains_a_bundled_committee(shared, tmp_path, monkeypatch):
    arguments = [shared / "data" / "clean", tmp_path, "ch2nh2", "--steps", 2]
    monkeypatch.setattr(sys, "argv", ["train_bundled.py", *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / "train_bundled.py"))
    new, bundled = (load(model).parts[0].about for model in (tmp_path / "ch2nh2.aex", "ch2nh2"))
    assert new["frames"] == bundled["frames"]
    assert new["settings"]["credit"] == bundled["settings"]["credit"]
