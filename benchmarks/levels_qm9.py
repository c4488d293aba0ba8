"""QM9's HOMO and LUMO with the three heads.

python benchmarks/levels_qm9.py FOLDER
"""

from levels_fits import HEADS, errors, fit_all, parse, show

from ase_excited import read_datasets
from ase_excited.data.splits import with_joint_splits
from ase_excited.io.dataset_file import write_dataset_file

SETTINGS = {"backbone": "schnet", "cutoff": 4, "learning_rate": 0.03, "steps": 3300}  # one pass


def chains(_):
    return [{f"qm9_{head}": SETTINGS | {"data": "qm9.npz", "head": head}} for head in HEADS]


def main():
    arguments = parse(__doc__)
    folder = arguments.folder
    if not (folder / "qm9.npz").exists():
        write_dataset_file(folder / "qm9.npz", with_joint_splits(read_datasets(folder / "qm9.xyz")))
    fit_all(arguments, chains(folder))
    show("Test MAE in meV", {head: errors(folder, f"qm9_{head}", "qm9.npz") for head in HEADS})


if __name__ == "__main__":
    main()
