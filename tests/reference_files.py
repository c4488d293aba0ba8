"""Data sets written as other programs write them. Each function returns the path to read."""

import json
from base64 import b64encode

import ase.db
import ase.io
import h5py
import numpy as np
from ase import Atoms
from ase.data import atomic_masses, chemical_symbols
from ase.units import AUT, Bohr, Hartree, _amu, _me, fs, invcm
from scipy.io import netcdf_file

from ase_excited.core.spin import socs_from_program

ZERO = -114.0  # hartree


def atomic_units(data):
    sizes = {"positions": Bohr, "energies": Hartree, "gradients": Hartree / Bohr, "nacs": 1 / Bohr}
    sizes |= {"scaled_nacs": Hartree / Bohr, "dipoles": Bohr, "velocities": Bohr / AUT}
    arrays = data.arrays()
    if "socs" in arrays:  # OpenMolcas' axes; the change is its own inverse
        arrays["socs"] = socs_from_program(data.states, arrays["socs"], "openmolcas") / Hartree
    return {name: np.nan_to_num(values / sizes.get(name, 1)) for name, values in arrays.items()}


def _rows(matrix):
    matrix = np.atleast_2d(matrix)
    matrix = np.ascontiguousarray(matrix).view(float) if np.iscomplexobj(matrix) else matrix
    text = "".join("".join(f"{x:22.13E}" for x in row) + "\n" for row in matrix.tolist())
    return text.replace("E+", "E+0").replace("E-", "E-0")


def _sublevel_blocks(data, frame, zero):
    """One frame's matrices over the sublevels, as SHARC has them."""
    states, au = data.states, {name: values[frame] for name, values in atomic_units(data).items()}
    level, spread = states.sublevel_states, states.over_sublevels
    return au | {
        "h": np.diag(au["energies"][level] - zero) + au.get("socs", 0j),
        "dm": spread(au["dipoles"].transpose(2, 0, 1)) + 0j,
        "overlap": spread(au.get("overlaps", np.eye(len(states)))) + 0j,
        "grad": au["gradients"][level],
        "nacdr": spread(au["nacs"].transpose(2, 3, 0, 1)).transpose(2, 3, 0, 1),
    }


def output_dat_header(data, version="3.0", written=1):
    counts = " ".join(f"{count:11}" for count in data.states.counts)
    lines = [f"SHARC_version   {version}", f" maxmult {len(data.states.counts)}"]
    lines += [f" nstates_m {counts}", f" natom {len(data.numbers)}", f" dtstep {0.5 * fs / AUT}"]
    lines += [f" nsteps {len(data) - 1}", " nsubsteps 25", f" ezero {ZERO}", " write_overlap 1"]
    lines += [f" write_grad {written}", f" write_nacdr {written}", " write_property1d 0"]
    lines += [" write_property2d 0", " n_property1d 1", " n_property2d 1", " laser 0"]
    text = "\n".join(lines) + f"\n{'*' * 30} End of settings {'*' * 30}\n! Atomic numbers\n"
    text += _rows(data.numbers[:, None] + 0.0) + "! Elements\n"
    text += "".join(f"{chemical_symbols[z]}\n" for z in data.numbers) + "! Atomic masses\n"
    text += _rows(atomic_masses[data.numbers, None] * _amu / _me)
    return text + f"{'*' * 30} End of header array data {'*' * 30}\n"


def output_dat_steps(data, version="3.0", adaptive=False):
    """The text of each step. Version 2.2 numbers its blocks otherwise, and has two more."""
    n = data.states.n_sublevels
    for frame in range(len(data)):
        au = _sublevel_blocks(data.select([frame]), 0, ZERO)
        overlap = data.states.over_sublevels(np.nan_to_num(data.labels.overlaps[frame])) + 0j
        active = np.flatnonzero(data.states.sublevel_states == data.active[frame])[0] + 1
        blocks = [(1, "Hamiltonian (MCH) in a.u.", au["h"]), (2, "U matrix", np.eye(n) + 0j)]
        blocks += [
            (3, f"Dipole moments {x} (MCH) in a.u.", au["dm"][k]) for k, x in enumerate("XYZ")
        ]
        blocks += [(4, "Overlap matrix (MCH)", overlap), (5, "Coefficients (diag)", np.eye(n, 2))]
        blocks += [(6, "Hopping Probabilities (diag)", np.zeros((n, 1))), (7, "Ekin (a.u.)", 0.01)]
        blocks += [(8, "states (diag, MCH)", f"{1:12}{active:13}\n"), (9, "Random number", 0.5)]
        blocks += [(10, "Runtime (sec)", f"{7:12}\n"), (11, "Geometry in a.u.", au["positions"])]
        blocks += [(12, "Velocities in a.u.", au["velocities"])]
        blocks += [(15, f"Gradients (MCH) State{i + 1:3}", au["grad"][i]) for i in range(n)]
        for i, j in np.ndindex(n, n):
            blocks.append((16, f"NACdr matrix element (MCH){i + 1:3}{j + 1:4}", au["nacdr"][i, j]))
        clock = f"{frame:12}" + (f"{data.time[frame]:12.6f}{0.5:12.6f}" if adaptive else "")
        if version == "2.2":
            blocks = [(2, "Trajectory time in fs", data.time[frame]), *blocks]
            blocks = [(number + 2, title, body) for number, title, body in blocks]
        yield f"! 0 Step\n{clock}\n" + "".join(
            f"! {number} {title}\n{body if isinstance(body, str) else _rows(body)}"
            for number, title, body in blocks
        )


def _run_folder(folder):
    (folder / "QM").mkdir(parents=True, exist_ok=True)
    (folder / "QM" / "MOLCAS.template").touch()
    return folder / "output.dat"


def sharc_run(folder, data, version="3.0", adaptive=False):
    steps = output_dat_steps(data, version, adaptive)
    _run_folder(folder).write_text(output_dat_header(data, version) + "".join(steps))
    return folder


def sharc_netcdf(folder, data):
    """Each record is the memory of a Fortran array."""
    _run_folder(folder).write_text(output_dat_header(data, written=0))
    frames = [_sublevel_blocks(data, frame, ZERO) for frame in range(len(data))]

    def memory(key, axes):
        values = np.array([frame[key].transpose(axes) for frame in frames], order="C")
        return values.view(float).reshape(len(data), -1)

    variables = {"H_MCH": memory("h", (1, 0)), "DM": memory("dm", (0, 2, 1))}
    variables |= {"Ovlap": memory("overlap", (1, 0)), "geom": memory("positions", (1, 0))}
    variables |= {"veloc": memory("velocities", (1, 0)), "state_MCH": data.active[:, None] + 1}
    variables["time_step"] = np.arange(len(data))[:, None]
    with netcdf_file(folder / "output.dat.nc", "w") as file:
        file.createDimension("frame", None)
        for name, values in variables.items():
            file.createDimension(name + "_size", values.shape[1])
            file.createVariable(name, "d", ("frame", name + "_size"))[:] = values
    return folder


def qm_pairs(folder, data):
    n, n_atoms = data.states.n_sublevels, len(data.numbers)
    for frame in range(len(data)):
        au, place = _sublevel_blocks(data, frame, 0), folder / f"ICOND_{frame:05}"
        place.mkdir(parents=True)
        (place / "MOLCAS.template").touch()
        rows = zip(data.numbers, au["positions"], strict=True)
        atoms = "".join(chemical_symbols[z] + _rows(xyz) for z, xyz in rows)
        keywords = f"unit bohr\nstates {' '.join(map(str, data.states.counts))}\ninit\nSOC\nDM\n"
        (place / "QM.in").write_text(f"{n_atoms}\n\n{atoms}{keywords}GRAD all\nNACDR\n")
        blocks = {
            f"1 Hamiltonian Matrix ({n}x{n}, complex)": au["h"][None],
            f"2 Dipole Moment Matrices (3x{n}x{n}, complex)": au["dm"],
            f"3 Gradient Vectors ({n}x{n_atoms}x3, real)": au["grad"],
            f"5 Non-adiabatic couplings ({n}x{n}x{n_atoms}x3, real)": np.vstack(au["nacdr"]),
        }
        with (place / "QM.out").open("w") as file:
            for title, pieces in blocks.items():
                file.write(f"! {title}\n")
                file.writelines(f"{p.shape[0]} {p.shape[1]}\n{_rows(p)}" for p in pieces)
    return folder


def schnarc_columns(data):
    au, states = atomic_units(data), data.states
    columns = {"energy": au["energies"], "forces": -au["gradients"]}
    columns["nacs"] = au["nacs"][:, *states.pairs]
    columns["dipoles"] = au["dipoles"][:, np.triu(states.same_spin)]
    if "socs" in au:
        upper = au["socs"][:, *np.triu_indices(states.n_sublevels, 1)]
        columns["socs"] = np.ascontiguousarray(upper).view(float)
    return columns


def spainn_columns(data):
    columns = schnarc_columns(data)
    smooth = -atomic_units(data)["scaled_nacs"][:, *data.states.pairs]
    vectors = {"forces": columns["forces"], "nacs": columns["nacs"], "smooth_nacs": smooth}
    columns["energy"] = columns["energy"][:, None]
    return columns | {key: values.swapaxes(1, 2) for key, values in vectors.items()}


def database(path, data, columns, packed=False, **metadata):
    names = ("n_singlets", "n_doublets", "n_triplets", "n_quartets")
    metadata |= dict(zip(names, data.states.counts, strict=False))
    with ase.db.connect(path) as file:
        file.metadata = {"ReferenceMethod": "Molcas CASSCF"} | metadata
        for frame, positions in enumerate(data.positions / Bohr):
            row = {key: np.ascontiguousarray(values[frame]) for key, values in columns.items()}
            for key, value in list(row.items()) if packed else []:
                row[key] = b64encode(value.tobytes()).decode()
                row |= {f"_shape_{key}": value.shape, f"_dtype_{key}": str(value.dtype)}
            file.write(Atoms(data.numbers, positions), data=row)
    return path


def ase_frames(path, data, columns, length=1.0, **info):
    """Written by ASE itself, with the labels in `atoms.info`."""
    frames = [
        Atoms(data.numbers, positions, info=info | {k: v[frame] for k, v in columns.items()})
        for frame, positions in enumerate(data.positions / length)
    ]
    ase.io.write(path, frames)
    return path


def xmace_columns(data):
    labels = data.labels
    columns = {"REF_energy": labels.energies[:, None]}
    return columns | {"REF_forces": -labels.gradients.swapaxes(1, 2)}


def pyrai2md(path, data, old=False):
    au, states = atomic_units(data), data.states
    symbols = [chemical_symbols[z] for z in data.numbers]
    xyz = [
        [[s, *map(repr, r)] for s, r in zip(symbols, f, strict=True)]
        for f in data.positions.tolist()
    ]
    nacs = -au["scaled_nacs"][:, *states.pairs]
    stored = {"natom": len(symbols), "nstate": len(states), "xyz": xyz, "invr": []}
    stored |= {"energy": au["energies"].tolist(), "grad": au["gradients"].tolist()}
    stored |= {"nac": nacs.tolist(), "soc": [[]] * len(data), "charge": [[]] * len(data)}
    if data.soc_norms is not None:
        stored["soc"] = (data.soc_norms[:, np.triu(~states.same_spin)] / invcm).tolist()
    path.write_text(json.dumps(list(stored.values()) if old else stored, indent=1))
    return path


def npy_family(folder, data):
    """As pyNNsMD has them: "force" holds gradients, and NACs are in hartree/Å."""
    labels = data.labels
    arrays = {"x": data.positions, "energy": labels.energies, "force": labels.gradients}
    arrays["nac"] = labels.scaled_nacs[:, *data.states.pairs] / Hartree
    for name, values in arrays.items():
        np.save(folder / f"set_{name}.npy", values)
    return folder


def newtonx(folder, data, log=True):
    au, masses = atomic_units(data), atomic_masses[data.numbers]
    (folder / "RESULTS").mkdir(parents=True)
    out, logged = [], []

    def table(rows):
        return "".join("".join(f"{x:18.12f}" for x in row) + "\n" for row in rows) + " \n"

    for frame, (time, state) in enumerate(zip(data.time, data.active, strict=True)):
        word, gradient = "New" if frame else "Initial", au["gradients"][frame, state]
        out.append(f"STEP {frame:8}    Molecular dynamics on state {state + 1:2}    ")
        out.append(f"TIME = {time:10.2f} fs\n \n  {word} geometry: \n")
        for z, xyz, mass in zip(data.numbers, au["positions"][frame], masses, strict=True):
            out.append(f" {chemical_symbols[z]:2} {z:6.1f}{table([[*xyz, mass]])[:-2]}")
        out.append(f" \n  {word} velocity: \n{table(au['velocities'][frame])}")
        out.append(f"  {word} acceleration: \n{table(-gradient / masses[:, None] * _me / _amu)}")
        out.append("     Time    Etot         Ekin       Epot E0,      E1, ...\n")
        out.append("%" + table([[time, 0, 0, *au["energies"][frame]]]))
        nacs = np.vstack(au["nacs"][frame][np.tril_indices(len(data.states), -1)])
        logged.append(f"Gradient vectors (a.u.):\n{table(gradient)}")
        logged.append(f"Nonadiabatic coupling vectors (a.u.):\n{table(nacs)}")
        logged.append(f"FINISHING STEP {frame}, TIME {time} fs on SURFACE {state + 1}\n")
    (folder / "RESULTS" / "dyn.out").write_text("".join(out))
    if log:
        (folder / "RESULTS" / "nx.log").write_text("".join(logged))
    return folder


def shnitsel(path, *runs):
    """Singlets only; "forces" holds gradients."""
    with h5py.File(path, "w") as file:
        for index, data in enumerate(runs):
            group, au, pairs = (
                file.create_group(f"unknown/{index}"),
                atomic_units(data),
                data.states.pairs,
            )
            variables = {
                "atXYZ": (au["positions"], "time atom direction", "Bohr"),
                "energy": (au["energies"], "time state", "Hartree"),
                "forces": (
                    au["gradients"].swapaxes(1, 2),
                    "time atom state direction",
                    "Hartree/Bohr",
                ),
                "nacs": (au["nacs"][:, *pairs], "time statecomb atom direction", "1"),
                "dip_perm": (np.einsum("fiix->fix", au["dipoles"]), "time state direction", "au"),
                "dip_trans": (au["dipoles"][:, *pairs], "time statecomb direction", "au"),
                "astate": (data.active + 1, "time", "1"),
                "atNames": (np.array(chemical_symbols, "S")[data.numbers], "atom", "1"),
            }
            group["time"] = data.time
            for name, (values, axes, unit) in variables.items():
                group[name] = values
                group[name].attrs["units"] = json.dumps(unit)
                for dimension, axis, size in zip(
                    group[name].dims, axes.split(), values.shape, strict=True
                ):
                    scale = group.require_dataset(axis, (size,), float)
                    scale.make_scale(axis)
                    dimension.attach_scale(scale)
    return path
