import numpy as np
import pytest
from analytic import OFFSET, REFERENCE, Cone, cone, cone_molecule

from ase_excited import Committee, InputError, load
from ase_excited.core.provider import Batch, Request


def stretched(x, y=0.0):
    """The cone's molecule with C-N longer by x and C-O by y."""
    positions = REFERENCE.copy()
    positions[1, 0] += x
    positions[2] *= 1 + y / np.linalg.norm(positions[2])
    return cone_molecule(positions)


def follow(model, frames, *quantities):
    """Predictions along a path; overlaps come from the second frame on."""
    _, memory = model.evaluate(Batch.from_atoms(frames[:1]), Request())
    for atoms in frames[1:]:
        prediction, memory = model.evaluate(
            Batch.from_atoms([atoms]), Request.of(*quantities), memory
        )
        yield prediction[0]


class Turned(Cone):
    """The same physics in another basis."""

    def __init__(self, turn):
        super().__init__()
        self.linear = turn.T @ self.linear @ turn


def test_the_cone_has_its_exact_energies_and_coupling():
    mean = cone().predict(stretched(0.1, 0.0)).mean
    assert mean.energies[1] - mean.energies[0] == pytest.approx(0.4)
    assert mean.energies.mean() == pytest.approx(OFFSET, abs=0.5)
    assert np.linalg.norm(mean.scaled_nacs[0, 1, 2]) == pytest.approx(1.0)
    np.testing.assert_allclose(mean.nacs[0, 1] * 0.4, mean.scaled_nacs[0, 1])
    np.testing.assert_array_equal(mean.nacs[1, 0], -mean.nacs[0, 1])


@pytest.mark.parametrize("name", ["cone", "ch2nh2", "fulvene"])
def test_nacs_are_the_slope_of_the_overlaps(name, rng):
    model = cone() if name == "cone" else load(name).member(0)
    start = stretched(0.1, 0.05) if name == "cone" else model.example()
    start.positions += rng.normal(size=(len(start), 3)) * 0.05
    end, step = start.copy(), rng.normal(size=(len(start), 3)) * 3e-3
    end.positions += step
    before, after = follow(model, [start, start, end], "overlaps", "nacs")
    expected = np.einsum("ijnx,nx->ij", before.mean.nacs + after.mean.nacs, step) / 2
    assert np.abs(expected).max() > 2e-4
    overlaps = after.mean.overlaps
    np.testing.assert_allclose((overlaps - overlaps.T) / 2, expected, atol=1e-5)


@pytest.mark.parametrize("spread", [0.03, 0.08])
def test_overlaps_carry_a_state_through_a_cone(spread):
    """Members cross at different places, and pass the cone on opposite sides."""
    shifts, sides = spread / 4 * np.array([[0.1, -1, 1, -0.3], [0.02, -1, 1, -0.5]])
    path = [stretched(x) for x in np.linspace(-0.3, 0.3, 14)]

    def transfer(model):
        carried = np.eye(2)
        for prediction in follow(model, path, "overlaps"):
            overlaps = prediction.mean.overlaps
            np.testing.assert_allclose(overlaps @ overlaps.T, np.eye(2), atol=1e-9)
            carried = carried @ overlaps
        return carried[1, 0] ** 2

    assert transfer(cone()) == pytest.approx(1)
    assert transfer(cone(shifts=shifts, sides=sides)) == pytest.approx(1, abs=0.01)


def test_a_mean_opens_a_false_gap_that_each_member_lacks():
    model = cone(shifts=(-0.01, 0.01), sides=(0, 0))
    gaps = np.diff(model.predict([stretched(x) for x in np.linspace(-0.02, 0.02, 9)]).mean.energies)
    assert gaps.min() == pytest.approx(2 * 2.0 * 0.01)
    own = model.predict(stretched(0.01)).members[1].energies
    assert own[1] - own[0] == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("turn", [np.diag([1, -1]), np.array([[0.6, 0.8], [-0.8, 0.6]])])
def test_members_in_other_bases_have_no_spread(turn):
    atoms = stretched(0.1, 0.07)
    together = Committee([Cone(), Turned(turn), Turned(-turn.T)]).predict(atoms)
    for name, values in cone().predict(atoms).mean.arrays().items():
        np.testing.assert_allclose(getattr(together.mean, name), values, atol=1e-7)
        np.testing.assert_allclose(getattr(together.std, name), 0, atol=1e-7)


def test_the_spread_divides_by_one_less_than_the_members():
    prediction = cone(shifts=(-0.5, -1.5), sides=(0, 0)).predict(stretched(0))
    np.testing.assert_allclose(prediction.stacked.energies[:, 1] - OFFSET, [1, 3])
    np.testing.assert_allclose(prediction.std.energies, np.sqrt(2))
    assert cone().predict(stretched(0.1)).std is None


def test_a_member_alone_gives_its_own_numbers():
    model = load("ch2nh2")
    atoms = model.example()
    atoms.rattle(0.05)
    alone, together = model.member(2).predict(atoms), model.predict(atoms)
    assert alone.std is None
    for name, values in alone.mean.arrays().items():
        np.testing.assert_allclose(abs(getattr(together.members[2], name)), abs(values), atol=1e-9)
    with pytest.raises(InputError, match="no member 4"):
        model.member(4)


def test_a_member_that_gives_nan_is_named():
    prediction = cone(shifts=(0, np.nan), sides=(0, 0)).predict(stretched(0.1))
    assert prediction.trusted is False
    assert "member 1" in prediction.doubts[0]


def test_only_what_was_asked_for_is_computed():
    model = load("ch2nh2")
    whole = model.predict(model.example()).mean
    part = model.predict([model.example()] * 2, ["energies", "gradients"], ["S1"]).mean
    assert part.nacs is part.dipoles is part.socs is None
    assert np.isnan(part.gradients[:, [0, 2]]).all()
    np.testing.assert_allclose(part.gradients[1, 1], whole.gradients[1], atol=1e-4)


def test_an_impossible_frame_fails_alone():
    positions = np.array([stretched(x).positions for x in (0.1, 0.1, 0.1)])
    positions[1, 2] = positions[1, 0]
    batch = Batch(cone_molecule().numbers, positions)
    prediction, _ = cone().evaluate(batch, Request.of("gradients"))
    assert list(prediction.failures) == [1]
    assert prediction.trusted.tolist() == [True, False, True]
    assert np.isnan(prediction.mean.energies).any(1).tolist() == [False, True, False]
