"""Each scheme against exact answers."""

import numpy as np
import pytest
from ase import units
from hopping_models import Spoilt, advance, bent, funnel, launch, singlet_and_triplet, springs

from ase_excited.core.errors import InputError
from ase_excited.core.signs import with_signs
from ase_excited.dynamics.gap_hopping import LandauZener
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.tully import Scattering, particle, tully
from ase_excited.sampling.molecule import HBAR
from ase_excited.sampling.wigner import ground_state_modes, wigner

SCHEMES = ["overlaps", "nacs", "landau-zener", "zhu-nakamura"]


@pytest.fixture(scope="module")
def conditions():
    return wigner(ground_state_modes(funnel(), bent()), 40)


def straight_lines(coupling, slopes=(0.02, 0.01)):
    def curves(x):
        flat = np.ones_like(x)
        values = (slopes[0] * x, slopes[1] * x, coupling * flat)
        return values, (slopes[0] * flat, slopes[1] * flat, 0 * flat)

    return Committee([Scattering(curves)])


def approaching(distance, speed=0.02):
    """The particle on the first of the `straight_lines` that has `speed` where they cross."""
    return particle(np.sqrt((2000 * speed) ** 2 + 2 * 2000 * 0.02 * distance), -distance)


@pytest.mark.parametrize(
    ("model", "momentum", "decoherence", "time_fs", "upper"),
    [(1, 20, False, 45, 0.49), (2, 30, False, 35, 0.64), (2, 30, True, 35, 0.41)],
)
def test_tully_models_scatter_as_published(rng, model, momentum, decoherence, time_fs, upper):
    frames = [particle(k) for k in rng.normal(momentum, momentum / 20, 2000)]
    swarm = advance(*launch(tully(model), frames, 0, decoherence=decoherence), time_fs)
    assert (swarm.positions[:, 0, 0] > 2).all()
    assert swarm.state.mean() == pytest.approx(upper, abs=0.03)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_tully_gradients_are_the_slopes_of_the_energies(number):
    places = np.linspace(-4, 4, 8)
    here, ahead, behind = (
        tully(number).predict([particle(1, x) for x in places + shift]).mean
        for shift in (0, 1e-5, -1e-5)
    )
    slopes = (ahead.energies - behind.energies) / (2e-5 * units.Bohr)
    np.testing.assert_allclose(here.gradients[..., 0, 0], slopes, atol=1e-7)


@pytest.mark.parametrize("hopping", SCHEMES)
def test_every_scheme_gives_the_landau_zener_probability(hopping):
    frames = [approaching(8)] * 1000
    swarm = advance(
        *launch(straight_lines(0.002), frames, 0, hopping=hopping, decoherence=False), 18
    )
    assert swarm.state.mean() == pytest.approx(0.882, abs=0.03)


def chance_at_the_crossing(model, atoms, hopping, timestep_fs):
    engine, swarm = launch(model, [atoms], 0, hopping=hopping, timestep_fs=timestep_fs)
    found, chances = [], engine.chances
    engine.chances = lambda *arguments: found.append(chances(*arguments)) or found[-1]
    while not found:
        swarm = engine.step(swarm)
    return found[0][0]


@pytest.mark.parametrize("hopping", SCHEMES[2:])
@pytest.mark.parametrize("timestep_fs", [0.05, 0.5, 1.0])
def test_gap_based_probabilities_do_not_depend_on_the_time_step(hopping, timestep_fs):
    chance = chance_at_the_crossing(straight_lines(0.002), approaching(3.1), hopping, timestep_fs)
    assert chance == pytest.approx(0.882, abs=0.003)


@pytest.mark.parametrize("second", [0.01, -0.01])
def test_a_slow_passage_follows_zhu_and_nakamuras_formula(second):
    model, atoms = straight_lines(0.002, (0.02, second)), approaching(1, 0.0025)
    total = model.predict(atoms).mean.energies[0] + atoms.get_kinetic_energy()
    difference, product, gap = (
        abs(0.02 - second) / 2000**0.5,
        abs(0.02 * second / 2000) ** 0.5,
        0.004,
    )
    a = np.sqrt(difference * product / (2 * gap**3))
    b2 = total / units.Hartree * difference / (product * gap)
    expected = np.exp(-np.pi / (4 * a) * np.sqrt(2 / (b2 + np.sqrt(abs(b2**2 + np.sign(second))))))
    assert chance_at_the_crossing(model, atoms, "zhu-nakamura", 0.05) == pytest.approx(
        expected, abs=0.002
    )


def test_motion_along_the_seam_changes_no_zhu_nakamura_probability():
    model, slow, sliding = straight_lines(0.002), approaching(1, 0.003), approaching(1, 0.003)
    sliding.arrays["momenta"][0, 1] = 2.0
    chances = [
        chance_at_the_crossing(model, atoms, "zhu-nakamura", 0.2) for atoms in (slow, sliding)
    ]
    assert chances[0] == pytest.approx(chances[1])


@pytest.mark.parametrize("hopping", ["overlaps", "landau-zener", "zhu-nakamura"])
def test_an_uncoupled_crossing_keeps_its_diabatic_state(hopping):
    swarm = advance(*launch(straight_lines(0.0), [approaching(3.1)] * 20, 0, hopping=hopping), 8)
    assert (swarm.state == 1).all()


def test_overlaps_and_nacs_agree_as_the_step_shrinks():
    """With three states the sign of the couplings matters, which it does not for two."""
    linear = [np.diag([0.0, -2, -4]), 0.2 * (1 - np.eye(3))]
    model = springs([3], np.diag([0, 0.2, 0.6]) + 0.08 * (1 - np.eye(3)), linear)
    results = []
    for hopping in SCHEMES[:2]:
        engine, swarm = launch(
            model, [bent()], 2, hopping=hopping, decoherence=False, timestep_fs=0.02
        )
        engine.draws.at = lambda step, index: np.full(1, np.inf)
        results.append(engine.populations(advance(engine, swarm, 12))[0])
        assert results[-1].sum() == pytest.approx(1, abs=1e-10)
    assert results[0].min() > 0.01
    np.testing.assert_allclose(*results, atol=2e-4)


def test_random_signs_of_the_states_change_nothing(conditions, rng):
    class Flipping(Spoilt):
        def evaluate(self, batch, request, previous=None):
            prediction, memory = super().evaluate(batch, request, previous)
            signs = rng.choice([-1.0, 1.0], prediction.mean.energies.shape)
            prediction.mean = with_signs(prediction.mean, signs)
            return prediction, memory | {"vectors": memory["vectors"] * signs[:, None, :, None]}

    plain, flipped = (
        advance(*launch(m, conditions, 1), 20) for m in (funnel(), Flipping(funnel()))
    )
    assert 0 < plain.state.mean() < 1
    np.testing.assert_allclose(flipped.positions, plain.positions, atol=1e-8)
    np.testing.assert_allclose(
        *(abs(s.electrons["amplitudes"]) for s in (plain, flipped)), atol=1e-8
    )


@pytest.mark.parametrize("rescaling", ["nac", "gradient-difference", "velocity"])
@pytest.mark.parametrize("hopping", SCHEMES)
def test_total_energy_survives_hops(conditions, hopping, rescaling):
    engine, swarm = launch(
        funnel(), conditions, 1, hopping=hopping, rescaling=rescaling, timestep_fs=0.1
    )
    swarm = advance(engine, swarm, 15)
    assert (swarm.state == 0).sum() > 8
    drift = abs(engine.drift(swarm))
    assert np.median(drift) < 5e-4
    assert drift.max() < 0.02


@pytest.mark.parametrize("rescaling", ["nac", "gradient-difference", "velocity"])
def test_a_hop_changes_the_momenta_in_the_chosen_direction(conditions, rescaling):
    outcomes = []
    for draw in (0.0, 1.0):
        engine, swarm = launch(funnel(), conditions[:1], 1, rescaling=rescaling)
        engine.draws.at = lambda step, index, draw=draw: np.full(1, draw)
        outcomes.append(engine.step(swarm))
    hopped, stayed = outcomes
    assert (hopped.state[0], stayed.state[0]) == (0, 1)
    atoms = bent()
    atoms.positions = hopped.positions[0]
    mean = funnel().predict(atoms).mean
    direction = {
        "nac": mean.nacs[0, 1],
        "gradient-difference": mean.gradients[1] - mean.gradients[0],
        "velocity": engine.masses * stayed.velocities[0],
    }[rescaling]
    kick = engine.masses * (hopped.velocities - stayed.velocities)[0]
    assert abs(np.vdot(kick, direction)) == pytest.approx(
        np.linalg.norm(kick) * np.linalg.norm(direction)
    )
    np.testing.assert_allclose(hopped.gradient[0], mean.gradients[0])
    assert engine.drift(hopped) == pytest.approx(engine.drift(stayed), abs=1e-10)


@pytest.mark.parametrize(("frustrated", "side"), [("keep", 1), ("reverse", -1)])
def test_a_hop_beyond_the_energy_is_frustrated(frustrated, side):
    engine, swarm = launch(tully(1), [particle(3, -0.3)], 0, frustrated=frustrated)
    engine.draws.at = lambda step, index: np.zeros(1)
    swarm = engine.step(swarm)
    assert (swarm.state[0], swarm.frustrated[0]) == (0, True)
    assert np.sign(swarm.velocities[0, 0, 0]) == side


@pytest.mark.parametrize("hopping", SCHEMES)
def test_a_singlet_crosses_into_a_triplet_with_the_landau_zener_probability(hopping):
    model, soc = singlet_and_triplet(), 0.1
    engine, swarm = launch(model, [bent()], "S1", spin_orbit=False, timestep_fs=0.05)
    gaps = [np.diff((swarm := engine.step(swarm)).energies[0, 1:])[0] for _ in range(200)]
    sweep = np.diff(gaps)[np.searchsorted(gaps[:150], 0) - 1] / engine.timestep
    expected = 1 - np.exp(-2 * np.pi * soc**2 / (HBAR * sweep))
    options = {"hopping": hopping, "decoherence": False, "timestep_fs": 0.25}
    # Different starts average out the interference with what is mixed in from the beginning.
    frames = [bent() for _ in range(600)]
    for atoms, shift in zip(frames, np.linspace(-0.06, 0.06, 600), strict=True):
        atoms.positions[1, 0] += shift
    engine, swarm = launch(singlet_and_triplet(soc), frames, "S1", **options)
    swarm = advance(engine, swarm, 10)
    assert expected > 0.1
    assert (swarm.state == 2).mean() == pytest.approx(expected, abs=0.03)
    assert engine.populations(swarm)[:, 2].mean() == pytest.approx(expected, abs=0.03)
    assert abs(engine.drift(swarm)).max() < 0.02


@pytest.mark.parametrize("hopping", ["overlaps", "landau-zener"])
def test_zero_soc_gives_no_triplets(conditions, hopping):
    engine, swarm = launch(singlet_and_triplet(0.0), conditions, "S1", hopping=hopping)
    assert engine.settings.spin_orbit
    swarm = advance(engine, swarm, 15)
    assert engine.populations(swarm)[:, 2].max() < 1e-12
    assert (swarm.state == 1).all()


def test_the_spin_mixed_gradient_is_the_slope_of_the_mixed_level(rng):
    linear = [np.diag([1.0, -2, 0.5]), [[0, 1, 0], [1, 0, 0], [0, 0, 0]]]
    socs = rng.normal(size=(3, 3, 3)) * 0.1
    model = springs([2, 0, 1], np.diag([0, 0.3, 0.2]), linear, socs=socs - socs.swapaxes(0, 1))
    step, frames = 1e-4 * rng.normal(size=(3, 3)), [bent(), bent()]
    frames[0].positions += step
    frames[1].positions -= step
    slopes = -np.diff(model.predict(frames).mean.mixed_energies, axis=0)[0] / 2
    errors = {}
    for correction in (True, False):
        _, swarm = launch(model, [bent()] * 60, "T1", gradient_correction=correction)
        assert len(set(swarm.active)) > 3
        errors[correction] = abs((swarm.gradient * step).sum((1, 2)) - slopes[swarm.active]).max()
    assert errors[True] < 1e-9 < 1e-6 < errors[False]


def test_a_step_costs_one_call_and_the_scheme_follows_what_is_served():
    model = Spoilt(funnel((5.0,)))
    advance(*launch(model, [bent()] * 5, 0), 5)
    assert model.calls == 11
    bare = Spoilt(funnel(), without=["overlaps", "nacs", "scaled_nacs"])
    engine, swarm = launch(bare, [bent()] * 5, 1)
    assert type(engine) is LandauZener
    assert (advance(engine, swarm, 10).state == 0).any()
    with pytest.raises(InputError, match="has no overlaps"):
        launch(bare, [bent()], 1, hopping="overlaps")
