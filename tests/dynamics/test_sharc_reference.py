"""The engine against a trajectory of SO2 that sharc.x ran."""

import numpy as np
from ase import units
from hopping_models import launch

from ase_excited.io.geometry import read_geom
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.lvc import open_template


def test_so2_follows_sharc_through_its_hops(shared):
    samples = shared / "formats/sharc-samples"
    reference = np.loadtxt(samples / "reference-overlap.txt")
    model = Committee(
        [open_template(shared / "data/raw/lvc_so2/LVC.template_3d_ST").in_fixed_frame()]
    )
    atoms = read_geom(samples / "trajectories/overlap/geom")
    atoms.set_velocities(
        np.loadtxt(samples / "trajectories/overlap/veloc") * units.Bohr / units.AUT
    )
    # sharc.x 4.0 leaves the constant at zero unless its input has `decoherence_param`.
    settings = {"rescaling": "velocity", "gradient_correction": False, "decoherence_c_ev": 0}
    engine, swarm = launch(model, [atoms], "S2", **settings)
    attempt, rows = engine.attempt, []
    for row in reference:
        # SHARC's random numbers are not ours, so its hops are prescribed.
        target = np.array([int(row[1]) - 1])
        if row[0]:
            engine.draws.at = lambda step, index, hop=target != swarm.active: np.where(
                hop, -1, np.inf
            )
            engine.attempt = lambda *known, target=target: attempt(*known[:3], target)
            swarm = engine.step(swarm)
        assert swarm.active == target
        rows.append(
            [*engine.populations(swarm)[0], *swarm.positions[0, :, 1:].ravel() / units.Bohr]
        )
    errors = abs(np.array(rows) - reference[:, 11:])
    assert errors[:4].max() < 1e-6
    # At a hop SHARC goes back to the previous step's total energy, and we keep the present one.
    assert errors[:, :6].max() < 5e-4
    assert errors[:, 6:].max() < 2e-3
