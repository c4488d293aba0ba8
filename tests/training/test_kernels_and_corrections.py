from dataclasses import replace

import numpy as np
import pytest
from analytic import REFERENCE, Cone, cone, cone_molecule
from trained import cone_data, fit, labelled, without
from vibronic import molecule, write_template

from ase_excited import Committee, ExcitedStateCalculator, InputError, evaluate, load
from ase_excited.core.geometry import pair_distances
from ase_excited.core.provider import Batch, Request
from ase_excited.runtime.diagonal import Diagonal
from ase_excited.runtime.hamiltonian import Matrices


def kernel(data, path, members=1, **options):
    return fit(data, path, backbone="kernel", members=members, kernel=options)


def energy_error(model, data, part="test"):
    return evaluate(model, data, part).summary["errors"]["energies"]["mae"]


def test_without_a_ridge_the_kernel_interpolates(tmp_path):
    data = without(cone_data(24), "gradients")
    model = kernel(data, tmp_path / "k.aex", widths=[0.5], ridges=[1e-13])
    assert energy_error(model, data, "train") < 1e-6 < 1e-3 < energy_error(model, data)


def test_only_the_state_kernel_lets_states_inform_each_other(tmp_path):
    data, other = cone_data(40), cone_data(40)
    other.labels.energies[:, 1] += np.linspace(0, 1, 40)

    def change_of_lower_state(state_width):
        options = {"widths": [1], "ridges": [0.1], "state_widths": [state_width]}
        models = [kernel(one, tmp_path / "k.aex", **options) for one in (data, other)]
        return np.ptp([model.predict(cone_molecule()).mean.energies[0] for model in models])

    assert change_of_lower_state(1e-3) < 1e-8 < 1e-4 < change_of_lower_state(2)


class Sorted(Matrices):
    """The exact cone's adiabatic levels, as a model without eigenvectors would give them."""

    dipoles = soc_vectors = None

    def __init__(self, positions):
        batch = Batch(cone_molecule().numbers, positions)
        self.mean = cone().evaluate(batch, Request.of("gradients"))[0].mean
        self.potential = self.mean.energies[:, None, :, None] * np.eye(2)

    def pullback(self, cotangents):
        return np.einsum("fmrss,fsnx->fmrnx", cotangents, self.mean.gradients)


class ByHessian(Cone):
    def __init__(self):
        super().__init__()
        self.has_residual = self.free_signs = True

    def at(self, positions):
        return Diagonal(self, Sorted, positions, "hessian")


def test_the_hessian_gives_the_coupling_near_a_cone_with_continuous_signs():
    model, memory, found, exact = Committee([ByHessian()]), None, [], []
    for angle in np.linspace(0, 2 * np.pi, 30):
        positions = REFERENCE + 0.015 * np.array(
            [[0, 0, 0], [np.cos(angle), 0, 0], [0, np.sin(angle), 0]]
        )
        batch = Batch(cone_molecule().numbers, positions[None])
        prediction, memory = model.evaluate(batch, Request.of("nacs"), memory)
        found.append(prediction.mean.scaled_nacs[0, 0, 1].ravel())
        exact.append(cone().predict(cone_molecule(positions)).mean.scaled_nacs[0, 1].ravel())
    signs = np.sign(np.vecdot(found, exact))[:, None]
    np.testing.assert_allclose(found, signs * exact, atol=0.03)
    assert (np.vecdot(found[1:], found[:-1]) > 0).all()
    assert not model.predict(cone_molecule(REFERENCE * 1.2)).mean.nacs.any()


def test_hessian_signs_survive_calls_that_need_no_couplings():
    atoms, couplings = cone_molecule(REFERENCE * 1.02), []
    atoms.calc = ExcitedStateCalculator(Committee([ByHessian()]))
    for _ in range(40):
        atoms.rotate(9, "z")
        couplings.append(atoms.calc.predict(atoms).mean.nacs[0, 1].ravel())
        atoms.get_forces()
    assert (np.vecdot(couplings[1:], couplings[:-1]) > 0).all()


def shifted(data, shifts):
    """A smooth change of each level, without gradients, in ascending order again."""
    energies = data.labels.energies + np.multiply.outer(
        pair_distances(data.positions)[:, 2], shifts
    )
    return replace(data, labels=replace(without(data, "gradients").labels, energies=energies))


def test_a_smooth_shift_is_learnt_from_fewer_points_than_the_surfaces(tmp_path):
    data = shifted(cone_data(32), [0.3, 0.5])
    corrected = fit(data, tmp_path / "delta.aex", backbone="kernel", baseline=cone())
    direct = fit(data, tmp_path / "direct.aex", backbone="kernel")
    assert energy_error(corrected, data) < energy_error(direct, data) / 10
    with pytest.raises(InputError, match="baseline=provider"):
        load(tmp_path / "delta.aex")


def test_a_correction_holds_its_baseline_and_sorts_the_levels_that_it_swaps(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    baseline = load(write_template(folder))
    data = without(labelled(baseline, molecule(), 24, width=0.002), "gradients")
    data.labels.energies[:, 3] += 2  # T1 goes above T2
    fit(data, tmp_path / "delta.aex", backbone="kernel", baseline=baseline.sources[0])
    for file in folder.iterdir():
        file.unlink()
    assert bytes(folder) not in (tmp_path / "delta.aex").read_bytes()
    atoms = molecule(0.002)
    old, new = baseline.predict(atoms).mean, load(tmp_path / "delta.aex").predict(atoms).mean
    order, sublevels = [0, 1, 2, 4, 3], [0, 1, 2, 4, 3, 6, 5, 8, 7]
    np.testing.assert_allclose(new.energies, (old.energies + np.eye(5)[3] * 2)[order], atol=1e-6)
    np.testing.assert_allclose(new.gradients, old.gradients[order], atol=1e-4)
    np.testing.assert_allclose(new.nacs, old.nacs[np.ix_(order, order)], atol=1e-6)
    np.testing.assert_allclose(new.socs, old.socs[np.ix_(sublevels, sublevels)], atol=1e-9)


def test_a_correction_keeps_the_mean_and_spread_of_its_baselines_dipoles(tmp_path):
    network = load("ch2nh2")
    data = labelled(network, network.example(), 24, width=0.02)
    corrected = fit(data, tmp_path / "delta.aex", backbone="kernel", baseline="ch2nh2", members=4)
    old, new = (model.predict(data[23].atoms) for model in (network, corrected))
    np.testing.assert_allclose(new.mean.dipoles, old.mean.dipoles, atol=1e-7)
    np.testing.assert_allclose(new.std.dipoles, old.std.dipoles, atol=1e-7)


def test_a_committee_mixes_families(tmp_path):
    network = load("ch2nh2")
    data = labelled(network, network.example(), 120, width=0.02)
    kernel(data, tmp_path / "k.aex", members=2, widths=[4], state_widths=[1])
    mixed = load(["ch2nh2", tmp_path / "k.aex"])
    prediction = mixed.predict(data[119].atoms)
    assert len(prediction.members) == 6 and "dipoles" not in mixed.quantities
    np.testing.assert_allclose(prediction.stacked.energies - data[119].energies, 0, atol=0.02)
