"""Small molecules: the three heads, G0W0 directly and by Δ-learning, and QUEST's IPs.

python benchmarks/levels_molecules.py FOLDER
"""

import ase.io
import numpy as np
from levels_fits import HEADS, errors, fit_all, parse, show

from ase_excited import load, read_datasets

PBE0, G0W0 = "molecules_pbe0.npz", "molecules_g0w0.npz"
ROUTES = ("direct", "on_learned", "on_dft")
SETTINGS = {"backbone": "schnet", "cutoff": 4, "learning_rate": 0.03, "steps": 1000}


def chains(folder):
    pbe0 = SETTINGS | {"data": PBE0, "window": -15}
    # G0W0 lowers levels by 2 to 3 eV, so its lists are complete down to here.
    g0w0 = SETTINGS | {"data": G0W0, "window": -16.5, "members": 4}
    sizes = {"single_state": {"features": 16, "blocks": 2}}  # of each of its many networks
    return [
        {
            "baseline": pbe0 | {"members": 4},
            "on_learned": g0w0 | {"baseline": folder / "baseline.aex"},
        },
        *({f"molecules_{head}": pbe0 | {"head": head} | sizes.get(head, {})} for head in HEADS),
        {"direct": g0w0},
        {"on_dft": g0w0 | {"baseline": "supplied"}},
    ]


def ionisation_energies(folder):
    """Per molecule, none of which any model has seen."""
    known = {a.get_chemical_formula(): a.info for a in ase.io.read(folder / "quest.xyz", ":")}
    rows = {info["name"]: {"QUEST": info["reference_ip"]} for info in known.values()}
    for basis in ("tzvp", "svp"):
        for data in read_datasets(folder / f"quest_{basis}.npz"):
            row = rows[known[data[0].atoms.get_chemical_formula()]["name"]]
            row[f"G0W0/{basis}"] = -data[0].energies[data.states.index("HOMO")]
            for route in ROUTES if basis == "svp" else ():
                found = load(folder / f"{route}.aex").predict(data[0].atoms)
                row |= {route: found.mean.ip, f"{route} trusted": int(found.trusted)}
    columns = [name for name in rows["H2O"] if "trusted" not in name]
    return rows | {
        f"MAE from {zero}": {
            name: np.mean([abs(row[name] - row[zero]) for row in rows.values()]) for name in columns
        }
        for zero in ("QUEST", "G0W0/svp")
    }


def main():
    arguments = parse(__doc__)
    folder = arguments.folder
    fit_all(arguments, chains(folder))
    names = [*(f"molecules_{head}" for head in HEADS), "baseline"]
    show("PBE0, test MAE in meV", {name: errors(folder, name, PBE0) for name in names})
    show("G0W0, test MAE in meV", {route: errors(folder, route, G0W0) for route in ROUTES})
    show("First ionisation energies in eV", ionisation_energies(folder))


if __name__ == "__main__":
    main()
