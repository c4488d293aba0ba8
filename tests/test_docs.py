import re
import runpy
import sys
from pathlib import Path

import pytest

from ase_excited import load
from ase_excited.training.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.filterwarnings("ignore::ase_excited.UntrustedGeometryWarning")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda page: page.name
)
def test_a_pages_python_runs_and_prints_no_nan(page, tmp_path, monkeypatch, capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "mudslide" in code:
        pytest.importorskip("mudslide")
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page.name, "exec"), {})
    assert "nan" not in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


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
