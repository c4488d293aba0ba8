"""Exact models and small helpers for the tests of sampling, dynamics and spectra."""

import numpy as np
from analytic import REFERENCE, cone, cone_molecule
from ase import Atoms, units

from ase_excited.core.geometry import atom_pairs, pair_distances
from ase_excited.core.states import States
from ase_excited.dynamics.schemes import make_engine
from ase_excited.dynamics.settings import Settings
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.hamiltonian import Hamiltonian, Matrices
from ase_excited.runtime.members import ALWAYS_SERVED

BENT = np.array([[0.0, 0.0, 0.0], [1.2, 0.0, 0.0], [-0.5, 1.3, 0.0]])


def bent():
    return Atoms("CNO", BENT)


class Springs(Hamiltonian):
    """V = 1 stiffness |s|² / 2 + constant + linear · s, with s the changes of all distances.

    `constant` is (K, K) or, for a committee, (M, K, K); `linear` is (pairs, K, K). `dipoles` and
    `socs` are constant (K, K, 3) matrices.
    """

    def __init__(self, counts, constant, linear=None, atoms=None, stiffness=20.0, **vectors):
        self.atoms, states = atoms or bent(), States(counts)
        self.constant = np.reshape(constant, (-1, len(states), len(states)))
        super().__init__(
            states=states,
            basis=states,
            numbers=self.atoms.numbers,
            n_members=len(self.constant),
            quantities=ALWAYS_SERVED | set(vectors),
        )
        self.lengths = pair_distances(self.atoms.positions)
        self.linear = np.zeros((len(self.lengths), len(states), len(states)))
        if linear is not None:
            self.linear[: len(linear)] = linear
        self.stiffness, self.vectors = stiffness, vectors

    def at(self, positions):
        return _SpringMatrices(self, positions)


class _SpringMatrices(Matrices):
    def __init__(self, model, positions):
        self.model, identity = model, np.eye(len(model.states))
        distances = pair_distances(positions)
        stretch = distances - model.lengths
        well = model.stiffness * (stretch**2).sum(-1) / 2 - 1e4
        common = well[:, None, None] * identity + (stretch[..., None, None] * model.linear).sum(1)
        self.potential = common[:, None] + model.constant
        self.slopes = model.linear + model.stiffness * stretch[..., None, None] * identity
        first, second = atom_pairs(positions.shape[1])
        ends = np.eye(positions.shape[1])[first] - np.eye(positions.shape[1])[second]
        bonds = (positions[:, first] - positions[:, second]) / distances[..., None]
        self.jacobian = (ends[..., None] * bonds[:, :, None]).reshape(*distances.shape, -1)

    def pullback(self, cotangents):
        along = (cotangents[:, :, :, None] * self.slopes[:, None, None]).sum((-2, -1))
        return (along @ self.jacobian[:, None]).reshape(*cotangents.shape[:3], -1, 3)

    def dipoles(self):
        return np.broadcast_to(self.model.vectors["dipoles"], (*self.potential.shape, 3))

    def soc_vectors(self):
        return np.broadcast_to(self.model.vectors["socs"], (*self.potential.shape, 3))


def springs(*arguments, **options):
    return Committee([Springs(*arguments, **options)])


def pair_matrix(size, first, second, vector, sign=1):
    """(size, size, 3), with `vector` between two states; `sign` -1 makes it antisymmetric."""
    matrix = np.zeros((size, size, 3))
    matrix[first, second], matrix[second, first] = vector, sign * np.array(vector)
    return matrix


def funnel(gaps=(0.6,)):
    """Two singlets, `gaps` apart at `bent()`, whose upper one runs into a cone within 10 fs."""
    linear = [np.diag([0.0, -5.0]), [[0, 1.5], [1.5, 0]]]
    constant = [np.diag([0, gap]) for gap in gaps]
    return springs([2], constant, linear, dipoles=pair_matrix(2, 0, 1, [0, 0, 0.5]))


def singlet_and_triplet(soc=0.02):
    """S0, and S1 crossing T1 on its way from `bent()`, with a SOC of `soc` eV between them."""
    linear = [np.diag([0.0, -10.0, 0.0])]
    socs = pair_matrix(3, 1, 2, soc * np.array([0.6, 0, 0.8]), -1)
    return springs([2, 0, 1], np.diag([-9, 4, 1.5]), linear, socs=socs)


def beside_the_cone():
    """Near a minimum of `analytic.cone`, from which its upper state runs into the intersection."""
    atoms = cone_molecule()
    atoms.positions[1, 0] += 0.1
    return atoms


def trained_on_the_cone(path, **settings):
    """A committee fitted to 600 random geometries of `analytic.cone`."""
    from ase_excited import Dataset, train

    positions = REFERENCE + np.random.default_rng(0).normal(0, 0.13, (600, 3, 3))
    labels = cone().predict([cone_molecule(frame) for frame in positions]).mean
    dataset = Dataset(cone().numbers, positions, labels, 0)
    return train(dataset, path, workers=1, progress=False, **settings)


def launch(model, frames, state, **settings):
    """An engine, and its swarm at step 0 for a list of atoms."""
    engine = make_engine(model, frames[0], Settings(**settings))
    positions = np.array([atoms.positions for atoms in frames])
    velocities = np.array([atoms.get_velocities() for atoms in frames])
    states = np.full(len(frames), model.states.index(state))
    return engine, engine.start(np.arange(len(frames)), positions, velocities, states)


def advance(engine, swarm, time_fs):
    for _ in range(round(time_fs * units.fs / engine.timestep)):
        swarm = engine.step(swarm)
    return swarm


class Spoilt:
    """A provider whose answers pass through `spoil(batch, prediction)`, and which counts calls."""

    def __init__(self, model, spoil=None, without=()):
        self.model, self.spoil, self.calls = model, spoil, 0
        self.states, self.quantities = model.states, model.quantities - set(without)

    def evaluate(self, batch, request, previous=None):
        assert request.quantities <= self.quantities
        self.calls += 1
        prediction, memory = self.model.evaluate(batch, request, previous)
        if self.spoil:
            self.spoil(batch, prediction)
        return prediction, memory


def history(run, name="state"):
    """One of a stored run's records at every step, (steps, trajectories, ...), in float64."""
    table = None
    for file in run.files():
        stored = file.read(f"records.{name}", "records.trajectory")
        values = stored[f"records.{name}"]
        if table is None:
            table = np.full((run.last_step + 1, run.n_trajectories, *values.shape[2:]), np.nan)
        table[file.first : file.last + 1, stored["records.trajectory"]] = values
    return table


def assert_same_runs(one, other):
    for name in ("state", "potential", "populations"):
        np.testing.assert_array_equal(history(one, name), history(other, name))
    for name, values in one.events("hops").items():
        np.testing.assert_array_equal(values, other.events("hops")[name])
