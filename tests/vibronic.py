"""A vibronic model of our own, written as SHARC's files, and requests to it."""

import numpy as np
from ase import Atoms, units
from scipy.linalg import null_space

from ase_excited.core.spin import socs_from_vectors
from ase_excited.core.states import States

STATES = States([3, 0, 2])
POSITIONS = np.array([[0.1, 0.0, 0.0], [1.4, 0.1, 0.0], [-0.4, 0.9, 0.3], [-0.5, -1.2, 0.2]])
EPSILON = {(1, 1): 0.0, (1, 2): 0.14, (1, 3): 0.15, (3, 1): 0.12, (3, 2): 0.135}


def molecule(shake=0.0, seed=0):
    """A chiral HFCO at the model's reference, or up to `shake` Å from it."""
    shifts = np.random.default_rng(seed).uniform(-shake, shake, POSITIONS.shape)
    return Atoms("COHF", POSITIONS + shifts)


def _table(matrix):
    return [" ".join(f"{value:.14e}" for value in row) for row in matrix]


def _section(name, rows):
    return [name, str(len(rows)), *(" ".join(map(str, row)) for row in rows)]


def _write_modes(path, rng):
    atoms = molecule()
    roots, arms = np.sqrt(atoms.get_masses())[:, None], POSITIONS - atoms.get_center_of_mass()
    rigid = [roots * axis for axis in np.eye(3)] + [roots * np.cross(a, arms) for a in np.eye(3)]
    modes = np.c_[np.zeros((12, 6)), null_space(np.reshape(rigid, (6, 12)))]
    rows = _table(np.c_[atoms.numbers, POSITIONS / units.Bohr, atoms.get_masses()])
    lines = ["Geometry", *(f"{s} {row}" for s, row in zip(atoms.symbols, rows, strict=True))]
    lines += ["Frequencies", *_table([np.r_[np.zeros(6), rng.uniform(0.004, 0.012, 6)]])]
    path.write_text("\n".join([*lines, "Mass-weighted normal modes", *_table(modes)]) + "\n")


def soc_matrix():
    vectors = np.random.default_rng(1).normal(size=(5, 5, 3)) * 1e-4
    return socs_from_vectors(STATES, vectors - vectors.swapaxes(0, 1))


def write_template(folder, name="LVC.template", charge=0, shift=0.0, socs=True, dipoles=True):
    """`shift` raises the excited states, in hartree; `socs` may be a matrix of one's own."""
    rng = np.random.default_rng(0)
    _write_modes(folder / "V0.txt", rng)
    pairs = [(1, 1, 2), (1, 1, 3), (1, 2, 3), (3, 1, 2)]
    lines = ["/on/another/computer/V0.txt", "3 0 2", f"charge {charge} {charge + 1} {charge}"]
    lines += _section("epsilon", [(*s, e and e + shift) for s, e in EPSILON.items()])
    for section, owners in (("kappa", list(EPSILON)[1:]), ("lambda", pairs)):
        rows = [(*owner, k, rng.normal() * 3e-3) for owner in owners for k in range(7, 13)]
        lines += _section(section, rows)
    lines += _section("gamma", [(1, 2, 2, 7, 7, 4e-4), (1, 2, 3, 8, 9, 3e-4)])
    if socs is not False:
        matrix = soc_matrix() if socs is True else socs
        lines += ["SOC R", *_table(matrix.real), "SOC I", *_table(matrix.imag)]
    for axis in "XYZ" if dipoles else "":
        matrix = rng.normal(size=(5, 5))
        lines += [f"DM{axis} R", *_table(STATES.over_sublevels(matrix + matrix.T))]
    (folder / name).write_text("\n".join(lines) + "\n")
    return folder / name


def request_text(atoms, *keywords, states="3 0 2"):
    rows = _table(atoms.positions)
    geometry = [f"{symbol} {row}" for symbol, row in zip(atoms.symbols, rows, strict=True)]
    lines = [str(len(atoms)), "", *geometry, f"states {states}", "savedir ../restart", *keywords]
    return "\n".join(lines) + "\n"
