import os
import shutil
from pathlib import Path

import pytest
from vibronic import request_text, write_template

from ase_excited.cli.main import main
from ase_excited.io.qm_in import read_qm_in
from ase_excited.io.qm_out import read_blocks
from ase_excited.sharc.files import answer_file


class Trajectory:
    """A folder that is set up for a model, with the part of sharc.x played by the test."""

    def __init__(self, folder, *options):
        folder.mkdir(exist_ok=True, parents=True)
        assert main(["setup-sharc", str(folder), *map(str, options)]) == 0
        self.folder, self.qm = folder, folder / "QM"

    def write(self, atoms, *keywords, **settings):
        (self.qm / "QM.in").write_text(request_text(atoms, *keywords, **settings))

    def blocks(self):
        request = read_qm_in(self.qm / "QM.in")
        return read_blocks(self.qm / "QM.out", request.states, len(request.numbers))

    def ask(self, atoms, *keywords, **settings):
        self.write(atoms, *keywords, **settings)
        self.warning = answer_file(self.qm / "QM.in")
        return self.blocks()


@pytest.fixture
def template(tmp_path):
    return write_template(tmp_path)


@pytest.fixture
def set_up(tmp_path):
    return lambda *options, name="run": Trajectory(tmp_path / name, *options)


@pytest.fixture
def trajectory(set_up, template):
    return set_up("--model", template)


@pytest.fixture
def resident(tmp_path_factory, monkeypatch):
    """A private folder of the tests' own for resident processes, which soon exit."""
    folder = tmp_path_factory.getbasetemp() / "resident"
    folder.mkdir(exist_ok=True)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("ASE_EXCITED_IDLE_SECONDS", "10")


@pytest.fixture(scope="session")
def samples(shared):
    return shared / "formats" / "sharc-samples"


@pytest.fixture(scope="session")
def so2(shared):
    return shared / "data" / "raw" / "lvc_so2" / "LVC.template_3d_ST"


@pytest.fixture
def other_so2(so2, tmp_path):
    """A second member, which differs more the further the molecule moves."""
    shutil.copyfile(so2.with_name("V0.txt"), tmp_path / "V0.txt")
    (tmp_path / "other").write_text(so2.read_text().replace("1.21848e-02", "1.31848e-02"))
    return tmp_path / "other"


@pytest.fixture(scope="session")
def sharc_bin():
    folder = Path(os.environ.get("SHARC", "/nonexistent"))
    if not (folder / "sharc.x").is_file():
        pytest.skip("needs SHARC 4: set $SHARC to the folder of sharc.x")
    return folder


@pytest.fixture
def sample_run(samples, so2, set_up, tmp_path):
    """Prepares one of the sample trajectories, with the SO2 template as its model."""

    def prepare(name, *options):
        folder = tmp_path / name
        folder.mkdir()
        for path in (samples / "trajectories" / name).iterdir():
            shutil.copyfile(path, folder / path.name)
        return set_up("--model", so2, *options, name=name)

    return prepare
