import numpy as np
import pytest
from ase import units
from hypothesis import given
from hypothesis import strategies as st
from vibronic import STATES, molecule, request_text

from ase_excited import InputError, States, load
from ase_excited.io.qm_in import QMIn, read_qm_in, write_qm_in
from ase_excited.io.qm_out import BLOCKS, read_blocks, read_qm_out, write_qm_out

TYPED = """\ufeff 2\r
\r
h 0 0 0\r
CL 0 0 2.5D0  # chlorine\r
\r
Grad 2 5\r
NACDR Select\r
 1 2\r
End\r
States 2 0 1 0\r
SaveDir /My Runs/#3/Save\r
Unit Bohr\r
"""


def test_a_typed_request_is_read_in_any_order_and_case(tmp_path):
    (tmp_path / "QM.in").write_bytes(TYPED.encode())
    request = read_qm_in(tmp_path / "QM.in")
    assert request.numbers.tolist() == [1, 17]
    assert request.positions[1, 2] == pytest.approx(1.32294303)
    assert (request.states, request.tasks) == (States([2, 0, 1]), {"grad", "nacdr"})
    assert request.gradients.tolist() == [1, 2]
    assert request.savedir == "/My Runs/#3/Save"


def test_a_written_request_is_read_back(tmp_path, rng):
    atoms, velocities = molecule(), rng.normal(size=(4, 3))
    request = QMIn(atoms.numbers, atoms.positions, STATES, {"soc", "grad"}, np.array([1, 4]))
    request.charge, request.velocities, request.step, request.dt = 1, velocities, 0, units.fs / 2
    write_qm_in(tmp_path / "QM.in", request)
    assert "dt 20.6706" in (tmp_path / "QM.in").read_text()
    back = read_qm_in(tmp_path / "QM.in")
    assert (back.tasks, back.charge, back.step) == ({"soc", "grad"}, 1, 0)
    assert back.gradients.tolist() == [1, 4]
    np.testing.assert_allclose(back.velocities, velocities, atol=1e-7)


@given(data=st.data())
def test_a_damaged_request_is_read_or_refused(tmp_path_factory, data):
    text = request_text(molecule(), "unit bohr", "charge 0 1 0", "step 3", "dt 2", "grad 1 2")
    words = text.replace("\n", " \n ").split(" ")
    where = data.draw(st.integers(0, len(words) - 1))
    words[where] = data.draw(st.sampled_from(["", "nan", "-1", "1e999", "x", "9" * 30, "\n", "#"]))
    path = tmp_path_factory.mktemp("damaged") / "QM.in"
    path.write_text(" ".join(words))
    try:
        assert np.isfinite(read_qm_in(path).positions).all()
    except InputError as error:
        assert len(str(error).splitlines()) == 1


@given(st.lists(st.integers(0, 2), min_size=1, max_size=4).filter(any), st.integers(1, 4))
def test_every_block_is_read_back(tmp_path_factory, counts, n_atoms):
    states, rng = States(counts), np.random.default_rng(0)
    sizes, blocks = {"n": states.n_sublevels, "N": n_atoms, "3": 3, "1": 1}, {}
    for name, block in BLOCKS.items():
        real, imaginary = rng.normal(size=(2, *(sizes[axis] for axis in block.axes)))
        blocks[name] = real * (real > -1) + (1j * imaginary if block.kind == "complex" else 0)
    path = tmp_path_factory.mktemp("blocks") / "QM.out"
    request = QMIn(np.ones(n_atoms, int), np.zeros((n_atoms, 3)), states)
    write_qm_out(path, request, blocks, {"spread": np.ones(len(states))}, 0.1)
    back = read_blocks(path, states, n_atoms)
    for name, values in blocks.items():
        np.testing.assert_allclose(back[name], values, rtol=1e-13)


def test_absent_stays_absent_and_imaginary_parts_are_kept(trajectory, template):
    atoms = molecule(0.1)
    trajectory.ask(atoms, "SOC", "GRAD 2 7")
    found = read_qm_out(trajectory.qm / "QM.out", read_qm_in(trajectory.qm / "QM.in"))
    exact = load(template).predict(atoms).mean
    assert found.dipoles is found.nacs is found.overlaps is None
    assert np.abs(found.socs.imag).max() > 1e-3
    np.testing.assert_allclose(found.socs, exact.socs, atol=1e-12)
    np.testing.assert_allclose(found.gradients[[1, 4]], exact.gradients[[1, 4]], atol=1e-10)
    assert np.isnan(found.gradients[[0, 2, 3]]).all()


def test_an_answer_that_is_cut_short_is_refused(trajectory):
    trajectory.ask(molecule(0.1), "H", "GRAD")
    path = trajectory.qm / "QM.out"
    path.write_text(path.read_text()[:-300])
    with pytest.raises(InputError, match=r"Block 3 .* cut short"):
        trajectory.blocks()
