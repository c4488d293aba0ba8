"""Stored trajectories and hop geometries as ASE atoms."""

from bisect import bisect_right
from collections.abc import Iterator

from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from ase_excited.core.errors import InputError
from ase_excited.dynamics.segment import GONE
from ase_excited.dynamics.store import Run
from ase_excited.dynamics.swarm import named_under


def trajectory(run: Run, number: int) -> Iterator[Atoms]:
    """The stored geometries of one trajectory, with momenta and the active level's energy.

    `info` has time_fs, state, trusted, and the state_energies and populations of all states.
    """
    if number not in range(run.n_trajectories):
        raise InputError(f"There is no trajectory {number}: choose 0 to {run.n_trajectories - 1}.")
    return _frames(run, number)


def _frames(run: Run, number: int) -> Iterator[Atoms]:
    batches = run.manifest.batches
    for file in run.segments[batches[bisect_right(batches, number) - 1]]:
        records = named_under("records", file.read("records."))
        if number not in records["trajectory"]:
            return
        column = records["trajectory"].searchsorted(number)
        for saved, step in enumerate(records["saved_step"].tolist()):
            place = (step - file.first, column)
            if records["state"][place] == GONE:
                return
            atoms = run.molecule()
            atoms.positions = records["positions"][saved, column]
            atoms.set_velocities(records["velocities"][saved, column])
            atoms.info |= {
                "time_fs": step * run.settings.timestep_fs,
                "state": run.states[records["state"][place]],
                "trusted": not records["untrusted"][place],
                "state_energies": records["energies"][place].copy(),
                "populations": records["populations"][place].astype(float),
            }
            atoms.calc = SinglePointCalculator(atoms, energy=records["potential"][place])
            yield atoms


def hop_geometries(run: Run) -> Iterator[Atoms]:
    """Where trajectories changed state; `info` has trajectory, time_fs, source, target, gap."""
    hops = run.events("hops")
    for row, positions in enumerate(hops["positions"]):
        atoms = run.molecule()
        atoms.positions = positions
        atoms.info |= {
            "trajectory": int(hops["trajectory"][row]),
            "time_fs": hops["step"][row] * run.settings.timestep_fs,
            "source": run.states[hops["source"][row]],
            "target": run.states[hops["target"][row]],
            "gap": hops["gap"][row],
        }
        yield atoms
