"""Run reference calculations on geometries, and write them as a data set.

Each result is kept in the folder METHOD.labels as it finishes, so the same command resumes.
Without GEOMETRY, all that the folder holds is written, such as what a fallback has computed.
"""

import argparse
from pathlib import Path

from ase_excited.cli.geometry_files import require_writable
from ase_excited.core.errors import InputError
from ase_excited.data.storing import append_datasets
from ase_excited.qm.labelling import label
from ase_excited.qm.methods import open_method
from ase_excited.qm.store import LabelStore, folder_beside
from ase_excited.sampling.files import gather_geometries


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("method", metavar="METHOD", type=Path, help="a YAML file of the method, or a study file")
    add(
        "geometries",
        metavar="GEOMETRY",
        type=Path,
        nargs="*",
        help="files of geometries, or folders of SHARC runs, for those that they flagged",
    )
    add("-o", "--output", type=Path, metavar="DATA", required=True, help="a .npz; it is added to")
    add("--folder", type=Path, metavar="DIR", help="to keep the results in; default: METHOD.labels")
    add("--workers", type=int, metavar="N", help="calculations at a time; default: one per core")
    add("--retry", action="store_true", help="compute the frames that failed before again")


def run(arguments: argparse.Namespace) -> None:
    require_writable(arguments.output, [".npz"])
    method = open_method(arguments.method)
    folder = arguments.folder or folder_beside(arguments.method)
    if arguments.geometries:
        frames = gather_geometries(arguments.geometries)
        options = {"workers": arguments.workers, "retry": arguments.retry}
        datasets = label(method, frames, folder, progress=True, **options)
    else:
        store = LabelStore(folder, method)
        datasets = store.datasets(store.geometries())
    if not datasets:
        raise InputError("There is nothing to label, and nothing was: give a file of geometries.")
    whole = append_datasets(arguments.output, datasets)
    counts = [sum(map(len, part)) for part in (datasets, whole)]
    print(f"Labelled {counts[0]} frames; {arguments.output} now holds {counts[1]}.")
