"""QM9's HOMO and LUMO with the three heads. This wants a GPU.

python benchmarks/levels_qm9.py FOLDER --device cuda --jobs 3
"""

from levels_fits import HEADS, errors, fit_all, parse, show

from ase_excited import read_datasets
from ase_excited.data.splits import with_joint_splits
from ase_excited.io.dataset_file import write_dataset_file

SETTINGS = {
    "data": "qm9.npz",
    "backbone": "painn",
    "features": 96,
    "batch_size": 512,
    "cutoff": 4,
    "minutes": 4,
}


def main():
    arguments = parse(__doc__)
    folder = arguments.folder
    if not (folder / "qm9.npz").exists():
        write_dataset_file(folder / "qm9.npz", with_joint_splits(read_datasets(folder / "qm9.xyz")))
    fit_all(arguments, [{f"qm9_{head}": SETTINGS | {"head": head}} for head in HEADS])
    show("Test MAE in meV", {head: errors(folder, f"qm9_{head}", "qm9.npz") for head in HEADS})


if __name__ == "__main__":
    main()
