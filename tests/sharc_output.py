"""Editing the input of a run of SHARC, and reading its output."""

import re

import numpy as np

from ase_excited import States


def edit_input(run, tmax, *lines):
    """Set the length, and add lines, which replace those of the same keyword."""
    lines = [f"tmax {tmax}", *filter(None, lines)]
    keywords = {line.split()[0] for line in lines}
    old = (run.folder / "input").read_text().splitlines()
    kept = [line for line in old if line.split()[0] not in keywords]
    (run.folder / "input").write_text("\n".join([*kept, *lines, ""]))


def recorded(run, heading):
    """Per step, the numbers under a heading of output.dat."""
    bodies = re.findall(rf"! {heading}.*\n([^!]*)", (run.folder / "output.dat").read_text())
    return np.array([body.split() for body in bodies], float)


def populations(run, states):
    """Of the spin-free states, (steps, S)."""
    mixing = recorded(run, "2 U").view(complex).reshape(-1, *[states.n_sublevels] * 2)
    amplitudes = np.einsum("fpa,fa->fp", mixing, recorded(run, "5 Coeff").view(complex))
    return np.abs(amplitudes) ** 2 @ np.eye(len(states))[states.sublevel_states]


def assert_matches_reference(run, samples, n_steps=101):
    reference = np.loadtxt(samples / "reference-overlap.txt")[:n_steps]
    energies = recorded(run, "1 Ham").view(complex).reshape(-1, 12, 12).diagonal(0, 1, 2).real
    np.testing.assert_array_equal(recorded(run, "8 states")[:, 0], reference[:, 1])
    found = np.c_[energies[:, :6], recorded(run, "7 Ekin"), populations(run, States([3, 0, 3]))]
    np.testing.assert_allclose(found, reference[:, np.r_[3:9, 10:17]], rtol=0, atol=1e-6)
    plane = recorded(run, "11 Geometry").reshape(-1, 3, 3)[..., 1:].reshape(-1, 6)
    np.testing.assert_allclose(plane, reference[:, 17:], rtol=0, atol=1e-6)
