"""Files of levels as the first release that had them wrote them. Never write them anew."""

from pathlib import Path

import numpy as np
import pytest

from ase_excited import load, read_dataset

FOLDER = Path(__file__).with_name("format-1")


@pytest.mark.parametrize("name", ["water.npz", "water.xyz"])
def test_stored_data_keep_their_slots_gaps_and_baseline(name):
    data = read_dataset(FOLDER / name)
    assert (len(data), str(data.states)) == (2, "HOMO-4 to LUMO+5")
    np.testing.assert_allclose(data[0].energies[1:4], [np.nan, -18.3748, -14.3247], atol=1e-4)
    np.testing.assert_allclose(data.baseline_levels[0, 4:6], [-8.8792, 0.779], atol=1e-4)


def test_a_stored_correction_and_its_baseline_give_the_numbers_they_gave():
    model, atoms = load(FOLDER / "corrected.aex"), read_dataset(FOLDER / "water.npz")[0].atoms
    found, base = model.predict(atoms), model.baseline.predict(atoms)
    wanted = [
        [-18.32319, -14.26008, -12.10223, 2.98742, 4.99639],
        [0.04645, 0.01079, 0.00937, 0.01926, 0.03874],
        [-14.65267, -10.98751, -8.86969, 0.73052, 2.84129],
    ]
    levels = [found.mean.levels, found.std.levels, base.mean.levels]
    np.testing.assert_allclose(levels, wanted, atol=1e-4)
