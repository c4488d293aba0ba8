"""One trajectory as an ASE dynamics object."""

import ase.io
import numpy as np
import pytest
from hopping_models import Spoilt, bent, funnel, history, singlet_and_triplet

from ase_excited import (
    ExcitedStateCalculator,
    InputError,
    SurfaceHopping,
    UntrustedGeometryError,
    run_ensemble,
)
from ase_excited.sampling.wigner import ground_state_modes, wigner


def on(model, atoms=None, **options):
    atoms = (atoms or bent()).copy()
    atoms.calc = ExcitedStateCalculator(model, "S1", **options)
    return atoms


@pytest.mark.parametrize("hopping", ["overlaps", "landau-zener"])
@pytest.mark.parametrize("model", [funnel(), singlet_and_triplet(0.3)])
def test_it_is_the_ensembles_trajectory_of_that_number(tmp_path, model, hopping):
    starts = wigner(ground_state_modes(model, bent()), 8)
    options = {"seed": 5, "hopping": hopping}
    run = run_ensemble(model, starts, tmp_path / "run", state="S1", time_fs=15, **options)
    number = int(run.events("hops")["trajectory"][-1])
    atoms, path = on(model, starts[number]), tmp_path / "one.traj"
    with SurfaceHopping(atoms, trajectory=path, number=number, **options) as dynamics:
        dynamics.run(30)
    frames = ase.io.read(path, ":")
    assert [model.states.index(f.info["state"]) for f in frames] == history(run)[:, number].tolist()
    assert [frame.info["time_fs"] for frame in frames] == [step / 2 for step in range(31)]
    energies = [frame.get_potential_energy() for frame in frames]
    np.testing.assert_allclose(energies, history(run, "potential")[:, number], atol=1e-7, rtol=0)


def test_observers_see_each_step_and_may_change_the_velocities():
    atoms, seen = on(funnel((9.0,))), []
    dynamics = SurfaceHopping(atoms, max_drift_ev=0.01)
    dynamics.attach(lambda: seen.append(atoms.get_total_energy()))
    dynamics.attach(lambda: atoms.set_momenta(0.8 * atoms.get_momenta()))
    dynamics.run(40)
    assert len(seen) == 41
    assert seen[-1] < seen[0] - 0.1
    atoms.rattle(0.01)
    with pytest.raises(InputError, match="moved between steps"):
        dynamics.run(1)


def test_without_observers_a_step_costs_one_call():
    model = Spoilt(funnel((9.0,)))
    dynamics = SurfaceHopping(on(model), seed=0)
    before = model.calls
    dynamics.run(20)
    assert model.calls - before == 20


def test_the_calculator_decides_on_untrusted_geometries():
    def doubt(batch, prediction):
        prediction.doubts = {0: "it is too far"} if batch.positions[0, 1, 0] > 1.25 else {}

    atoms = on(Spoilt(funnel((9.0,)), doubt), on_untrusted="raise")
    with pytest.raises(UntrustedGeometryError, match="too far"):
        SurfaceHopping(atoms).run(40)
    assert 1.25 < atoms.positions[1, 0] < 1.27


def test_what_it_cannot_do_is_refused():
    with pytest.raises(InputError, match="ExcitedStateCalculator"):
        SurfaceHopping(bent())
    with pytest.raises(InputError, match="members can be set for an ensemble only"):
        SurfaceHopping(on(funnel()), members=True)
