"""Grow a committee by adaptive sampling until it can be trusted for a study's dynamics.

The same command resumes a loop that was stopped, and goes on after the study file has changed.
"""

import argparse
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from ase_excited.core.errors import AseExcitedError

if TYPE_CHECKING:
    from ase_excited.learning.rounds import Round

HEADER = "round  calculations  failed  trusted  median survival  MAE on fresh labels"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", metavar="STUDY", type=Path, help="a YAML file")
    add("-o", "--output", type=Path, metavar="DIR", help="default: STUDY without its suffix")
    add("--workers", type=int, metavar="N", help="default: all cores")


def run(arguments: argparse.Namespace) -> None:
    from ase_excited.learning.loop import learn

    learned = learn(
        arguments.study, arguments.output, workers=arguments.workers, on_round=_show, progress=True
    )
    for note in learned.model.notes:
        print(note)
    print(f"Wrote model.aex, data.npz, report.png and report.csv to {learned.folder}.")
    if learned.shortfalls:
        raise AseExcitedError(
            f"The labels are spent, but {' and '.join(learned.shortfalls)}. Raise max_labels in "
            f"{arguments.study} and run the same command again."
        )
    print(f"Converged after {learned.rounds[-1].calculations} calculations.")


def _show(one: "Round") -> None:
    if not one.number:
        print(HEADER)
    energies, gradients = (
        1000 * one.errors.get(k, float("nan")) for k in ("energies", "gradients")
    )
    print(
        f"{one.number:5}  {one.calculations:12}  {one.failures:6}  {one.trusted:7.0%}  "
        f"{median(one.survival_fs):12.1f} fs  {energies:.1f} meV, {gradients:.0f} meV/Å",
        flush=True,
    )
