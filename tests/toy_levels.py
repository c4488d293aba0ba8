"""Chains of heavy atoms whose levels are those of a Hückel matrix, and so are known exactly."""

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

ON_SITE = {atomic_numbers["C"]: -9.0, atomic_numbers["O"]: -11.0}
WINDOW = -12.0


def exact_levels(atoms):
    """One occupied level per atom, and two empty ones."""
    distances = atoms.get_all_distances()
    matrix = -1.5 * np.exp(-2 * (distances - 1.4)) * (distances > 0)
    occupied = np.linalg.eigvalsh(matrix + np.diag([ON_SITE[z] for z in atoms.numbers]))
    return np.r_[occupied, -0.2 * occupied[-1] + np.array([0, 1.5])]


def better_levels(levels, n_occupied):
    """As from DFT to G0W0, the gap opens, and more so for a small molecule."""
    return levels + np.where(np.arange(len(levels)) < n_occupied, -1, 1) * (1.5 + 1 / n_occupied)


def chain(symbols, rng, better=False):
    positions = [[1.4 * k, 0, 0] for k in range(len(symbols))] + rng.normal(
        0, 0.04, (len(symbols), 3)
    )
    atoms = Atoms(list(symbols), positions)
    levels = exact_levels(atoms)
    atoms.info = {"levels": levels, "occupations": np.repeat([2, 0], [len(atoms), 2])}
    if better:
        atoms.info |= {"levels": better_levels(levels, len(atoms)), "baseline_levels": levels}
    return atoms


def chains(count, seed=0, better=False):
    rng = np.random.default_rng(seed)
    return [chain(rng.choice(["C", "O"], rng.integers(2, 6)), rng, better) for _ in range(count)]
