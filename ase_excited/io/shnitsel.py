"""SHNITSEL's NetCDF files: a tree with one group per trajectory, or frames stacked in one."""

import json
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from ase.units import _amu, _me

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.layouts import infer_states
from ase_excited.io.named_labels import stated_charge
from ase_excited.io.output_dat import active_states
from ase_excited.io.raw import (
    ATOMIC_UNITS,
    ATOMIC_VELOCITY,
    MAX_ARRAY_BYTES,
    PLAIN_SIGNS,
    Raw,
    ReadOptions,
    pair_matrix,
)
from ase_excited.io.sharc_folder import spin_free_gradients
from ase_excited.io.text import is_compressed, read_bytes, unpacked_limit
from ase_excited.io.xyz import atomic_number

_UNIT_OF = {
    "atXYZ": "length_unit",
    "energy": "energy_unit",
    "forces": "gradient_unit",
    "nacs": "nac_unit",
    "dip_perm": "dipole_unit",
    "socs": "soc_unit",
}
# The order in which we take the axes of any variable, after that of the frames.
_AXES = ("state", "statecomb", "full_statecomb", "atom", "direction")
_WEAKEST_RUN = 5e-4  # hartree/bohr; every run of a vibrating molecule has stronger gradients


def read_shnitsel(path: Path, options: ReadOptions) -> list[Raw]:
    """Its "forces" are gradients, and its states are sublevels where a run had triplets."""
    import h5py

    groups: list[Any] = []
    sizes: list[int] = []

    def visit(_: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            sizes.append(node.nbytes)
        elif isinstance(node, h5py.Group) and "atXYZ" in node:
            groups.append(node)

    limit = unpacked_limit(path, MAX_ARRAY_BYTES)
    source = BytesIO(read_bytes(path, limit)) if is_compressed(path) else path
    try:
        with h5py.File(source, "r") as file:
            visit("/", file)
            file.visititems(visit)
            if sum(sizes) > limit:
                raise InputError(f"{path} expands to over {limit:,} bytes, its limit.")
            if not groups:
                raise InputError(f"{path} is not a SHNITSEL file: it has no variable atXYZ.")
            groups.sort(key=lambda group: (len(group.name), group.name))
            return [_read_group(path, group, options) for group in groups]
    except InputError:
        raise
    except (OSError, KeyError, ValueError, IndexError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or not laid out as by SHNITSEL ({error}).") from None


def _attribute(node: Any, name: str) -> Any:
    """Newer files hold each attribute as JSON."""
    value = node.attrs.get(name)
    value = value.decode() if isinstance(value, bytes) else value
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value


def _values(group: Any, name: str) -> Array:
    variable = group[name]
    if variable.external or variable.is_virtual or variable.file != group.file:
        raise ValueError(f"{name} is stored in another file")
    axes = [scales[0].name.rpartition("/")[2] if len(scales) else "" for scales in variable.dims]
    ranks = [_AXES.index(axis) if axis in _AXES else -1 for axis in axes]
    values = np.asarray(variable[()])
    if values.dtype.names:  # complex numbers
        values = values[values.dtype.names[0]] + 1j * values[values.dtype.names[1]]
    return values.transpose(np.argsort(ranks, kind="stable").tolist())


def _read_group(path: Path, group: Any, options: ReadOptions) -> Raw:
    numbers = np.array([atomic_number(name) for name in _values(group, "atNames").astype(str)])
    positions = _values(group, "atXYZ").astype(float).reshape(-1, len(numbers), 3)
    energies = _values(group, "energy").astype(float).reshape(len(positions), -1)
    states = _states(path, group, energies, options)
    if energies.shape[1] != states.n_sublevels:
        raise ValueError(f"its {energies.shape[1]} energies are not the sublevels of {states}")
    arrays = {"positions": positions, "energies": energies[:, states.first_sublevels]}
    arrays |= _labels(group, states, positions.shape)
    if "time" in group and group["time"].shape == (len(positions),):
        arrays["time"] = _values(group, "time").astype(float)
        arrays["groups"] = np.cumsum(np.diff(arrays["time"], prepend=-np.inf) <= 0)
    if "velocities" in group and _attribute(group["velocities"], "units") == "au":
        arrays["velocities"] = (
            _values(group, "velocities").reshape(positions.shape) * ATOMIC_VELOCITY
        )
    if "astate" in group:
        arrays["active"] = active_states(states, _values(group, "astate").reshape(len(positions)))
    raw = Raw(path, "SHNITSEL", numbers, states, arrays, usual=ATOMIC_UNITS | PLAIN_SIGNS)
    for name in _UNIT_OF.keys() & group.keys():
        if (unit := _attribute(group[name], "units")) not in (None, "1", "unknown"):
            raw.stated[_UNIT_OF[name]] = str(unit)
    if arrays.keys() >= {"gradients", "active"} and _attribute(group, "input_format") == "newtonx":
        _mend_newtonx_gradients(raw)
    if "state_charges" in group:
        charges = _values(group, "state_charges")
        # SHNITSEL writes zeros for a run that did not state its charge.
        raw.charge = stated_charge(path, charges[np.isfinite(charges)].tolist()) or None
    return raw


def _mend_newtonx_gradients(raw: Raw) -> None:
    gradients = raw.arrays["gradients"]
    # At a hop, the gradient that is filed under the new state may be the old one's.
    gradients[1:][np.diff(raw.arrays["active"]) != 0] = np.nan
    # For a log without gradients, SHNITSEL stores the accelerations times the masses in u.
    if np.abs(np.nan_to_num(gradients)).max() < _WEAKEST_RUN:
        raw.stated["gradient_unit"] = f"{_amu / _me:.6f} hartree/bohr"
        raw.usual["gradient_sign"] = -1


def _states(path: Path, group: Any, energies: Array, options: ReadOptions) -> States:
    if "state_types" not in group or _values(group, "state_types").min() < 1:
        return infer_states(path, energies, options)
    sublevels = np.bincount(_values(group, "state_types").astype(np.uint8))[1:]
    return States((sublevels // np.arange(1, len(sublevels) + 1)).tolist())


def _labels(group: Any, states: States, shape: tuple[int, ...]) -> dict[str, Array]:
    n, first = states.n_sublevels, states.first_sublevels
    # The place of each pair of sublevels along "statecomb", and so of each pair of our states.
    place = np.zeros((n, n), int)
    place[np.triu_indices(n, 1)] = np.arange(n * (n - 1) // 2)
    pairs = place[first[states.pairs[0]], first[states.pairs[1]]]

    def read(name: str, *inner: int) -> Array:
        return _values(group, name).reshape(shape[0], *inner)

    arrays = {}
    if "forces" in group and group["forces"].size == n * np.prod(shape):
        arrays["gradients"] = spin_free_gradients(
            states, read("forces", n, *shape[1:]).astype(float)
        )
    elif "forces" in group:
        arrays["gradients"] = np.full((shape[0], len(states), *shape[1:]), np.nan)
        active = active_states(states, read("astate"))
        arrays["gradients"][active >= 0, active[active >= 0]] = read("forces", *shape[1:])[
            active >= 0
        ]
    if "nacs" in group and len(pairs):
        nacs = read("nacs", n * (n - 1) // 2, *shape[1:])[:, pairs]
        arrays["nacs"] = pair_matrix(nacs, states.pairs, states, -1)
    if "dip_perm" in group and "dip_trans" in group:
        between = read("dip_trans", n * (n - 1) // 2, 3)[:, pairs]
        arrays["dipoles"] = pair_matrix(between, states.pairs, states, 1)
        arrays["dipoles"][:, *np.diag_indices(len(states))] = read("dip_perm", n, 3)[:, first]
    if "socs" in group and n > len(states):
        arrays["socs"] = np.zeros((shape[0], n, n), complex)
        arrays["socs"][:, ~np.eye(n, dtype=bool)] = read("socs", n * (n - 1))
    return arrays
