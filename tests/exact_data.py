"""Reference data with exact labels, from a diabatic model that shares no code with the readers."""

from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.units import Hartree

from ase_excited.core.dataset import Dataset
from ase_excited.core.properties import Properties
from ase_excited.core.signs import with_signs
from ase_excited.core.spin import soc_norms, socs_from_vectors
from ase_excited.core.states import States

# A bent formaldehyde, and HOF, which has as many atoms as three states have pairs.
H2CO = Atoms("COHH", [[0, 0, 0], [1.25, 0, 0.1], [-0.55, 0.93, 0.2], [-0.6, -0.9, 0.25]])
HOF = Atoms("OHF", [[0, 0, 0], [0.97, 0, 0], [-0.2, 1.4, 0.1]])
_ATOM_ENERGIES = {1: -0.57, 6: -37.9, 8: -75.1, 9: -99.7}  # hartree


def _symmetric(rng, size, *shape):
    matrix = rng.normal(size=(size, size, *shape))
    return (matrix + matrix.swapaxes(0, 1)) / 2


def label(positions, molecule=H2CO, counts=(3,)):
    """Every label at `positions` (F, N, 3), with signs that are continuous from frame to frame."""
    states, rng = States(counts), np.random.default_rng(5)
    size, n_atoms = len(states), len(molecule)
    first, second = np.triu_indices(n_atoms, 1)
    bonds = positions[:, first] - positions[:, second]
    lengths = np.linalg.norm(bonds, axis=-1)
    stretch = lengths - molecule.get_all_distances()[first, second]
    ends = np.eye(n_atoms)[first] - np.eye(n_atoms)[second]
    slopes = np.einsum("pn,fpx->fpnx", ends, bonds / lengths[..., None])
    linear = 1.5 * _symmetric(rng, size, len(first)) * states.same_spin[..., None]
    levels = np.concatenate([0.3 * spin + 1.1 * np.arange(n) for spin, n in enumerate(counts)])
    potential = np.diag(levels) + np.einsum("abp,fp->fab", linear, stretch)
    energies, turn = np.zeros((len(positions), size)), np.zeros_like(potential)
    for block in states.blocks.values():
        energies[:, block], turn[:, block, block] = np.linalg.eigh(potential[:, block, block])
    turn[1:] *= np.cumprod(np.sign(np.einsum("fai,fai->fi", turn[:-1], turn[1:])), axis=0)[:, None]

    def adiabatic(matrix):
        return np.einsum("fai,fab...,fbj->fij...", turn, matrix, turn)

    derivative = adiabatic(np.einsum("abp,fpnx->fabnx", linear, slopes))
    gradients = np.einsum("fiinx->finx", derivative)
    scaled = derivative * (1 - np.eye(size))[..., None, None]
    gaps = energies[:, None] - energies[:, :, None] + np.eye(size)
    charges = 0.1 * _symmetric(rng, size, len(first)) * states.same_spin[..., None]
    overlaps = np.concatenate([np.full((1, size, size), np.nan), turn[:-1].mT @ turn[1:]])
    zero = Hartree * sum(_ATOM_ENERGIES[z] for z in molecule.numbers)
    labels = Properties(
        states,
        zero + energies + 5 * (stretch**2).sum(1, keepdims=True),
        gradients + 10 * np.einsum("fp,fpnx->fnx", stretch, slopes)[:, None],
        scaled / gaps[..., None, None],
        scaled,
        adiabatic(np.einsum("abp,fpx->fabx", charges, bonds)),
        overlaps=overlaps,
    )
    dataset = Dataset(molecule.numbers, positions, labels)
    if len(states.blocks) > 1:
        vectors = 0.003 * rng.normal(size=(1, size, size, 3)).repeat(len(positions), 0)
        labels.socs = socs_from_vectors(states, adiabatic(vectors - vectors.swapaxes(1, 2)))
        dataset.soc_norms = soc_norms(states, labels.socs)
    return dataset


def run(n_frames=60, molecule=H2CO, counts=(3,), seed=0):
    """A smooth path in steps of 0.5 fs, on the second state."""
    rng = np.random.default_rng(seed)
    rates, phases = rng.uniform([[[0.15]], [[0]]], [[[0.45]], [[6]]], (2, len(molecule), 3))
    time = 0.5 * np.arange(n_frames)
    angles = time[:, None, None] * rates + phases
    dataset = label(molecule.positions + 0.1 * np.sin(angles), molecule, counts)
    frames = np.zeros(n_frames, int)
    return replace(dataset, time=time, velocities=np.cos(angles), groups=frames, active=frames + 1)


def cloud(n_frames=60, molecule=H2CO, counts=(3,), seed=0, width=0.06):
    """Independent geometries, as from a Wigner distribution."""
    shifts = width * np.random.default_rng(seed).normal(size=(n_frames, len(molecule), 3))
    return without(label(molecule.positions + shifts, molecule, counts), "overlaps")


def without(dataset, *names):
    names = {*names, *(["scaled_nacs"] if "nacs" in names else [])}
    return dataset.with_arrays({k: v for k, v in dataset.arrays().items() if k not in names})


def with_random_signs(dataset, seed=0):
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], dataset.labels.energies.shape)
    labels = with_signs(dataset.labels, signs)
    if labels.overlaps is not None:
        labels.overlaps[1:] *= signs[:-1, :, None]
    return replace(dataset, labels=labels)


def assert_same(found, expected, names=None, atol=2e-6):
    """The arrays `names`, by default all of `expected`, agree in value and in their NaNs."""
    assert found.states == expected.states
    np.testing.assert_array_equal(found.numbers, expected.numbers)
    for name in names or expected.arrays():
        np.testing.assert_allclose(
            found.arrays()[name], expected.arrays()[name], atol=atol, rtol=1e-9, err_msg=name
        )
