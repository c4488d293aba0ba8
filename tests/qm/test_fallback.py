import numpy as np
import pytest
from analytic import REFERENCE, cone, cone_molecule
from vibronic import molecule, request_text, write_template

from ase_excited import ExcitedStateCalculator, Fallback, InputError, Reference, load, run_ensemble
from ase_excited.cli.main import main
from ase_excited.core.provider import Batch, Request
from ase_excited.core.signs import best_signs, with_signs
from ase_excited.dynamics.analysis import analyze
from ase_excited.io.qm_in import read_qm_in
from ase_excited.io.qm_out import read_qm_out
from ase_excited.qm.continuity import remembered
from ase_excited.sampling.wigner import ground_state_modes, wigner
from ase_excited.sharc.files import answer_file

EVERYTHING = frozenset({"gradients", "nacs", "dipoles", "socs"})


class Scrambled:
    """A provider whose state signs are a wild function of the geometry, as a program's are."""

    def __init__(self, model):
        self.model, self.states, self.quantities = model, model.states, model.quantities

    def evaluate(self, batch, request, previous=None):
        prediction, memory = self.model.evaluate(batch, request)
        waves = np.sin(1e5 * batch.positions.sum((1, 2))[:, None] * np.arange(len(self.states)))
        prediction.mean = with_signs(prediction.mean, np.copysign(1, waves))
        return prediction, memory


def reference(model, folder):
    return Reference({"model": Scrambled(model)}, folder, workers=1)


@pytest.fixture
def lvc(tmp_path):
    return write_template(tmp_path)


@pytest.fixture
def pair(lvc):
    """Two members that differ the more, the further the molecule moves."""
    lines = lvc.read_text().splitlines()
    row = lines.index("kappa") + 2
    *indices, value = lines[row].split()
    lines[row] = " ".join([*indices, str(float(value) + 1e-4)])
    (other := lvc.with_name("other")).write_text("\n".join([*lines, ""]))
    return [lvc, other]


def walk(provider, numbers, path, quantities):
    """Each step's answer, with signs that carry on from the one before."""
    memory, steps = None, []
    for positions in path:
        request = Request(quantities | ({"overlaps"} if memory else set()))
        prediction, memory = provider.evaluate(Batch(numbers, positions[None]), request, memory)
        steps.append(prediction[0])
    return steps


def assert_same_but_for_one_set_of_signs(steps, exact, tolerance):
    """The overlaps carry the first step's signs to all others, so they are tested too."""
    first = steps[0].mean
    ends = [
        remembered(one[None], np.zeros((1, *first.gradients.shape[1:])))
        for one in (first, exact[0].mean)
    ]
    signs = best_signs(np.vecdot(ends[0]["couplings"], ends[1]["couplings"]))[0]
    for step, wanted in zip(steps[1:], exact[1:], strict=True):
        found = with_signs(step.mean, signs)
        found.overlaps = signs[:, None] * found.overlaps
        for name in found.arrays().keys() - {"nacs"}:
            size = np.abs(getattr(wanted.mean, name)).max()
            np.testing.assert_allclose(
                getattr(found, name),
                getattr(wanted.mean, name),
                atol=tolerance * size,
                err_msg=name,
            )


def test_the_references_overlaps_hold_through_a_crossing_far_narrower_than_a_step(tmp_path):
    path = REFERENCE + np.linspace(-0.031, 0.029, 4)[:, None, None] * [
        [0, 0, 0],
        [1, 0, 0],
        [0, 0, 0],
    ]
    path[:, 2, 1] += 1e-3
    numbers, wanted = cone_molecule().numbers, frozenset({"gradients", "nacs"})
    exact = walk(cone(), numbers, path, wanted)
    assert abs(exact[2].mean.overlaps[0, 1]) > 0.99
    assert_same_but_for_one_set_of_signs(
        walk(reference(cone(), tmp_path), numbers, path, wanted), exact, 1e-3
    )


def test_signs_and_overlaps_carry_across_every_switch(lvc, pair, tmp_path):
    atoms = molecule()
    swing = np.sin(np.linspace(0.1, 7, 40))[:, None, None]
    path = atoms.positions + swing * (molecule(0.08).positions - atoms.positions)
    exact = walk(load(lvc), atoms.numbers, path, EVERYTHING)
    spreads = [
        step.spread["energies"] for step in walk(load(pair), atoms.numbers, path, EVERYTHING)
    ]
    committee = load(pair).with_thresholds({"energies": float(np.median(spreads))})
    steps = walk(
        Fallback(committee, reference(load(lvc), tmp_path / "labels")),
        atoms.numbers,
        path,
        EVERYTHING,
    )
    computed = np.array([step.spread["energies"] == 0 for step in steps])
    assert np.count_nonzero(np.diff(computed)) >= 4
    assert all(step.trusted for step in steps)
    assert_same_but_for_one_set_of_signs(steps, exact, 0.03)
    assert len(list((tmp_path / "labels").glob("*.npz"))) == computed.sum()
    assert len((tmp_path / "labels" / "fallback.log").read_text().splitlines()) == computed.sum()


@pytest.mark.parametrize("threshold", [0.0, np.inf])
def test_thresholds_of_zero_and_infinity_give_the_trajectories_of_each_side(tmp_path, threshold):
    committee = cone(shifts=(0.02, 0.04), sides=(0.0, 0.01))
    starts = wigner(ground_state_modes(cone(), cone_molecule(REFERENCE + 0.05 * np.eye(3))), 3)
    mixed = Fallback(
        committee.with_thresholds({"energies": threshold}), reference(cone(), tmp_path / "labels")
    )
    runs = [
        run_ensemble(provider, starts, tmp_path / name, time_fs=25, state="S1", workers=1)
        for name, provider in {"mixed": mixed, "pure": committee if threshold else cone()}.items()
    ]
    found, wanted = map(analyze, runs)
    assert len(wanted.hops["step"])
    np.testing.assert_array_equal(found.state, wanted.state)
    np.testing.assert_allclose(found.amplitudes, wanted.amplitudes, atol=2e-3)


def test_the_calculator_gets_the_reference_where_the_committee_is_unsure(tmp_path):
    committee, atoms = cone(shifts=(0.1, 0.2), sides=(0, 0)), cone_molecule(REFERENCE * 1.05)
    mixed = Fallback(committee, reference(cone(), tmp_path))
    atoms.calc = ExcitedStateCalculator(
        mixed, "S1", thresholds={"energies": 0.01}, on_untrusted="raise"
    )
    exact = cone().predict(atoms).mean
    assert atoms.get_potential_energy() == exact.energies[1]
    np.testing.assert_allclose(atoms.get_forces(), -exact.gradients[1])


def test_sharc_gets_the_reference_and_label_collects_what_was_computed(lvc, pair, tmp_path, capsys):
    (method := tmp_path / "method.yaml").write_text(f"model: {lvc.name}\n")
    (run := tmp_path / "run").mkdir()
    words = ["setup-sharc", run, "--model", pair[0], "--model", pair[1], "--fallback", method]
    assert main([*map(str, words), "--threshold", "energies=1e-9", "--untrusted", "fail"]) == 0
    for step, shake in enumerate((0.05, 0.055)):
        keywords = ["SOC", "GRAD", f"step {step}", *["OVERLAP"][:step]]
        (run / "QM" / "QM.in").write_text(request_text(molecule(shake), *keywords))
        assert not answer_file(run / "QM" / "QM.in")
    found = read_qm_out(run / "QM" / "QM.out", read_qm_in(run / "QM" / "QM.in"))
    np.testing.assert_allclose(
        found.mixed_energies, load(lvc).predict(molecule(0.055)).mean.mixed_energies, atol=1e-6
    )
    np.testing.assert_allclose(found.overlaps, np.eye(5), atol=0.1)
    assert main(["label", str(method), "-o", str(tmp_path / "data.npz")]) == 0
    assert "Labelled 2 frames" in capsys.readouterr().out


def test_a_reference_with_other_states_is_refused(lvc, tmp_path):
    with pytest.raises(InputError, match="computes S0 S1:"):
        Fallback(lvc, reference(cone(), tmp_path))
