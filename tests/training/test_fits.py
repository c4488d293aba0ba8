"""Fits of the default model to exact models: do they learn the right physics?"""

from dataclasses import replace

import numpy as np
import pytest
from analytic import REFERENCE, cone, cone_molecule
from trained import cone_data, fit, labelled, without
from vibronic import molecule, write_template

from ase_excited import ExcitedStateCalculator, InputError, evaluate, load
from ase_excited.core.spin import soc_norms


def errors(model, data):
    found = evaluate(model, data, "test").summary["errors"]
    return {name: entry["mae"] for name, entry in found.items()}


def cosines(one, other):
    one, other = (values.reshape(len(values), -1) for values in (one, other))
    return np.abs(np.vecdot(one, other)) / np.sqrt(np.vecdot(one, one) * np.vecdot(other, other))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A third of the NACs and of the gradients are missing."""
    data, rng = cone_data(), np.random.default_rng(1)
    for values in (data.labels.nacs, data.labels.scaled_nacs):
        values[rng.random(len(data)) < 0.3] = np.nan
    data.labels.gradients[rng.random((len(data), 2)) < 0.3] = np.nan
    data.labels.energies[data.split == 2] += 50  # which no fit may notice
    return fit(data, tmp_path_factory.mktemp("cone") / "cone.aex", steps=500, search_share=0.05)


def test_it_learns_a_cone_from_labels_with_gaps_and_random_signs(fitted):
    found = errors(fitted, cone_data())
    assert found["energies"] < 0.005 and found["gradients"] < 0.06 and found["scaled_nacs"] < 0.08
    assert np.diff(fitted.predict(cone_molecule()).mean.energies) < 0.06


def test_the_calibrated_interval_covers_new_errors(fitted):
    fresh = labelled(cone(), cone_molecule(), 400, seed=5)
    summary = evaluate(fitted, fresh, "all").summary
    assert 0.88 < summary["errors"]["gradients"]["covered_by_95_interval"] < 0.99
    assert summary["trusted"] > 0.7 and summary["frames_seen_in_training"] == 0
    assert set(summary["errors"]["energies"]["mae_by_state"]) == {"S0", "S1"}


def test_evaluate_leaves_out_what_the_model_has_seen(fitted):
    summary = evaluate(fitted, replace(cone_data(), split=None)).summary
    assert (summary["frames"], summary["frames_left_out_as_seen"]) == (40, 280)


def test_fine_tuning_keeps_what_was_learnt_and_takes_a_new_total_energy(fitted, tmp_path):
    data = labelled(cone(slope=2.1), cone_molecule(), 40, seed=2)
    data.labels.energies += 700
    data.labels.energies[0] += 30  # a wild frame must not shift the others
    tuned = fit(data, tmp_path / "tuned.aex", start_from=fitted.sources[0], steps=60)
    found = errors(tuned, data)
    assert found["energies"] < 0.02 and found["scaled_nacs"] < 0.1
    with pytest.raises(InputError, match="members 2, which fine-tuning cannot change"):
        fit(data, tmp_path / "other.aex", start_from=fitted.sources[0], members=3)
    with pytest.raises(InputError, match="has widths"):
        fit(data, tmp_path / "other.aex", start_from=fitted.sources[0], widths=[16])
    with pytest.raises(InputError, match="does not know O"):
        fit(data, tmp_path / "other.aex", start_from="ch2nh2")


def test_energies_and_gradients_alone_give_the_coupling_near_the_cone(tmp_path, rng):
    data = without(cone_data(), "nacs", "scaled_nacs")
    model = fit(data, tmp_path / "blind.aex", steps=500, search_share=0)
    near = [cone_molecule(REFERENCE + rng.normal(0, 0.02, (3, 3))) for _ in range(30)]
    found, exact = (m.predict(near).mean.scaled_nacs[:, 0, 1] for m in (model, cone()))
    assert np.median(cosines(found, exact)) > 0.9
    assert "No NACs were fitted" in model.notes[0]


@pytest.mark.parametrize("norms_only", [False, True])
def test_it_learns_socs(tmp_path, norms_only):
    exact = load(write_template(tmp_path))
    data = labelled(exact, molecule(), 240, width=0.015)
    data = replace(data, soc_norms=soc_norms(data.states, data.labels.socs))
    fitted_to = without(data, "socs") if norms_only else data
    model = fit(fitted_to, tmp_path / "spin.aex", steps=400, search_share=0, members=1)
    found = errors(model, data)
    assert found["soc_norms"] < 0.15 * data.soc_norms.mean()
    assert any("norms alone" in note for note in model.notes) == norms_only
    if not norms_only:
        assert found["socs"] < 0.15 * np.abs(data.labels.socs).mean()
        atoms = molecule(0.01)
        atoms.calc = ExcitedStateCalculator(model, 2, spin_mixed=True)
        mixed = exact.predict(atoms).mean.mixed_energies[2]
        assert atoms.get_potential_energy() == pytest.approx(mixed, abs=0.02)
