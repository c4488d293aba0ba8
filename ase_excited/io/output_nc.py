"""SHARC's NetCDF trajectory `output.dat.nc`, whose header stays in `output.dat` beside it."""

from io import BytesIO
from pathlib import Path

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.io.output_dat import Header, active_states, read_header
from ase_excited.io.raw import ATOMIC_VELOCITY, MAX_ARRAY_BYTES, Raw, ReadOptions
from ase_excited.io.sharc_folder import run_as_raw
from ase_excited.io.text import read_bytes, sibling


def read_output_nc(path: Path, options: ReadOptions) -> list[Raw]:
    """One run. This form holds neither gradients nor NACs."""
    header_path = sibling(path, "output.dat")
    if header_path is None:
        raise InputError(f"{path} needs the output.dat of its run beside it, for the header.")
    header = read_header(header_path)
    numbers = header.numbers
    stored = _variables(path)
    try:
        if nuclei_path := sibling(path, "output_NUC.dat.nc"):
            # The nuclei have a file and a stride of their own.
            nuclei = _variables(nuclei_path)
            numbers = nuclei.pop("IAn").astype(int)
            _, own, theirs = np.intersect1d(
                stored["time_step"], nuclei["time_step"], return_indices=True
            )
            stored = {name: values[own] for name, values in stored.items()}
            stored |= {name: values[theirs] for name, values in nuclei.items()}
        arrays = _arrays(header, len(numbers), stored)
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} does not match the header in {header_path} ({error}).") from None
    return [run_as_raw(path, numbers, header.states, arrays, header.zero)]


def _variables(path: Path) -> dict[str, Array]:
    from scipy.io import netcdf_file

    content = read_bytes(path, MAX_ARRAY_BYTES)
    try:
        with netcdf_file(BytesIO(content)) as file:
            return {name: variable.data for name, variable in file.variables.items()}
    except (TypeError, ValueError, IndexError, KeyError, OverflowError):
        raise InputError(f"{path} is cut short, or is not in NetCDF's classic format.") from None


def _arrays(header: Header, n_atoms: int, stored: dict[str, Array]) -> dict[str, Array]:
    states = header.states
    n, first = states.n_sublevels, states.first_sublevels
    rows, columns = np.ix_(first, first)
    steps = stored["time_step"].astype(int).ravel()

    def fortran(name: str, *shape: int) -> Array:
        """Each record is a Fortran array's memory, whatever dimensions the file declares."""
        records = stored[name].reshape(len(steps), *shape[::-1])
        return records.transpose(0, *range(len(shape), 0, -1))

    hamiltonian = fortran("H_MCH", 2, n, n)
    arrays = {
        "positions": fortran("geom", n_atoms, 3),
        "velocities": fortran("veloc", n_atoms, 3) * ATOMIC_VELOCITY,
        "energies": hamiltonian[:, 0, first, first],
        "dipoles": fortran("DM", 2, n, n, 3)[:, 0, rows, columns],
        "overlaps": fortran("Ovlap", 2, n, n)[:, 0, rows, columns],
        "time": steps * header.time_step,
    }
    arrays = {name: np.array(values, float, order="C") for name, values in arrays.items()}
    if n > len(states):
        arrays["socs"] = (hamiltonian[:, 0] + 1j * hamiltonian[:, 1]) * (1 - np.eye(n))
    return arrays | {"frame": steps, "active": active_states(states, stored["state_MCH"].ravel())}
