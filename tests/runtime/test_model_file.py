import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from vibronic import molecule

from ase_excited import load
from ase_excited.core.errors import ModelFileError
from ase_excited.runtime import model_file
from ase_excited.runtime.loading import locate

ORIGINAL = locate("ch2nh2")


def rewritten(path, **replaced):
    """The bundled file with some entries replaced, or left out where None."""
    with zipfile.ZipFile(ORIGINAL) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if (content := replaced.get(name, source.read(name))) is not None:
                target.writestr(name, content)
    return path


def described(**changes):
    header = json.loads(zipfile.ZipFile(ORIGINAL).read("model.json"))
    return {"model.json": json.dumps(header | changes)}


@pytest.mark.parametrize(
    ("replaced", "cause"),
    [
        (described(version=99), "model format 99.*Upgrade"),
        (described(family="future"), "future.*Upgrade"),
        (described(members=3), "damaged"),
        (described(states=[9]), "damaged"),
        ({"model.json": "{"}, "damaged"),
        ({"model.json": None}, "not a model file"),
        ({"graphs/potential.onnx": b"nonsense"}, "damaged"),
        ({"graphs/pullback.onnx": None}, "damaged"),
        ({"weights/weights.1.npy": None}, "damaged"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, replaced, cause):
    with pytest.raises(ModelFileError, match=f"bad.aex.*{cause}"):
        load(rewritten(tmp_path / "bad.aex", **replaced))


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_cut_or_flipped_file_never_gives_other_numbers(tmp_path_factory, place, cut):
    content = bytearray(ORIGINAL.read_bytes())
    at = int(place * len(content))
    content[at:] = b"" if cut else bytes([content[at] ^ 0x40]) + content[at + 1 :]
    path = tmp_path_factory.getbasetemp() / "hurt.aex"
    path.write_bytes(content)
    try:
        model = load(path)
    except ModelFileError as error:
        assert "hurt.aex" in str(error)
    else:
        right = load("ch2nh2").predict(model.example()).mean.gradients
        np.testing.assert_array_equal(model.predict(model.example()).mean.gradients, right)


def test_opening_runs_no_pickled_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.save(tmp_path / "trap.npy", np.array([Trap()]), allow_pickle=True)
    trap = {"arrays/levels.npy": (tmp_path / "trap.npy").read_bytes()}
    with pytest.raises(ModelFileError, match="damaged"):
        load(rewritten(tmp_path / "bad.aex", **trap))
    assert not (tmp_path / "sprung").exists()


def test_a_file_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(model_file, "MAX_BYTES", 1000)
    with pytest.raises(ModelFileError, match="limit"):
        load("ch2nh2")


def test_a_missing_model_lists_the_bundled_ones():
    with pytest.raises(ModelFileError, match="ch2nh2, ch2s, fulvene, so2, water"):
        load("ch2nh3")


def test_a_committee_can_be_sent_to_another_process():
    model = load("fulvene")
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(*(m.predict(m.example()).mean.nacs for m in (model, copy)))


@pytest.mark.parametrize("name", ["descriptors", "painn", "corrected_kernel"])
def test_files_of_format_1_give_the_numbers_they_gave(name):
    folder = Path(__file__).with_name("format-1")
    expected, found = (
        np.load(folder / "expected.npz"),
        load(folder / f"{name}.aex").predict(molecule(0.03)),
    )
    assert len(found.mean.arrays()) == 6
    for key, values in (found.mean.arrays() | {"std": found.std.energies}).items():
        wanted = expected[f"{name} {key}"]
        np.testing.assert_allclose(values, wanted, atol=1e-4 * np.abs(wanted).max())
