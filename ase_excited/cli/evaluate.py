"""Measure a model's errors and calibration on reference data that it has not seen."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.cli.data_options import add_data_options, read_all_data
from ase_excited.cli.table import table
from ase_excited.core.dataset import SPLITS
from ase_excited.io.figures import figure
from ase_excited.runtime.loading import load
from ase_excited.training.evaluation import Evaluation, evaluate

MAX_POINTS = 20_000  # per panel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", nargs="+", metavar="DATA", help="anything that `import` takes")
    parser.add_argument("--part", choices=["all", *SPLITS], help="default: test, if there is one")
    parser.add_argument("--json", action="store_true", help="print JSON, in eV and Å")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw parity plots")
    add_data_options(parser)


def run(arguments: argparse.Namespace) -> None:
    model = load(arguments.model)
    evaluation = evaluate(model, read_all_data(arguments.data, arguments), arguments.part)
    summary = evaluation.summary
    print(json.dumps(summary, indent=1) if arguments.json else _report(summary))
    if arguments.plot:
        _draw(evaluation, arguments.plot)


def _report(summary: dict[str, Any]) -> str:
    lines = [f"{summary['frames']} frames ({summary['part']}), {summary['trusted']:.0%} trusted"]
    if count := summary["frames_seen_in_training"]:
        lines.append(f"The model was trained or calibrated on {count}: new ones will do worse.")
    if count := summary["frames_left_out_as_seen"]:
        lines.append(f"{count} further frames, which the model has seen, are left out.")
    if count := summary.get("levels_missed"):
        lines.append(f"{count} levels within the window were predicted below it, and are left out.")
    rows: list[tuple[str, ...]] = [("", "MAE", "RMSE", "max", "in 95% interval")]
    details = []
    for name, errors in summary["errors"].items():
        covered = errors["covered_by_95_interval"]
        sizes = (f"{1000 * errors[key]:.4g}" for key in ("mae", "rmse", "max"))
        rows.append((f"{name} (m{errors['unit']})", *sizes, f"{covered:.0%}" if covered else ""))
        for kind in ("state", "smallest_gap"):
            parts = (f"{key}: {1000 * mae:.3g}" for key, mae in errors[f"mae_by_{kind}"].items())
            details.append(f"{name} by {kind.replace('_', ' ')}   {', '.join(parts)}")
    return "\n".join([*lines, "", table(rows), "", "MAE", *details])


def _draw(evaluation: Evaluation, path: Path) -> None:
    quantities = evaluation.comparison.quantities
    with figure(path, 1, len(quantities)) as axes:
        for panel, (name, pairs) in zip(axes, quantities.items(), strict=True):
            total = name == "energies" and "HOMO" not in pairs.rows
            zero = np.nanmin(pairs.reference) if total else 0
            reference, predicted = (
                np.concatenate([values.real, values.imag], 2) if name == "socs" else values - zero
                for values in (pairs.reference, pairs.predicted)
            )
            stride = reference.size // MAX_POINTS + 1
            errors = evaluation.summary["errors"][name]
            panel.axline((0, 0), slope=1, color="grey", linewidth=0.6)
            panel.plot(reference.ravel()[::stride], predicted.ravel()[::stride], ".", markersize=2)
            panel.set(xlabel=f"reference ({errors['unit']})", ylabel=f"model ({errors['unit']})")
            panel.set_title(f"{name}: MAE {errors['mae']:.3g} {errors['unit']}")
