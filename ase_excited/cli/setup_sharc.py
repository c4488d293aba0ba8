"""Point SHARC trajectory folders at a model, by writing QM/runQM.sh and QM/ASE_EXCITED.template.

Each DIR is a trajectory folder or holds some. Nothing else in them changes; another interface's
runQM.sh is kept as runQM.sh.orig, and settings that are not given here keep their values.
"""

from argparse import ArgumentParser, Namespace
from math import inf
from pathlib import Path

from ase_excited.core.errors import InputError
from ase_excited.core.properties import QUANTITIES
from ase_excited.qm.providers import open_provider
from ase_excited.runtime.cache import absolute_source, current_model
from ase_excited.sharc.answer import with_thresholds
from ase_excited.sharc.settings import ACTIONS, settings_in
from ase_excited.sharc.setup import find_trajectories, point_at_model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folders", metavar="DIR", nargs="+", type=Path)
    parser.add_argument(
        "--model",
        action="append",
        required=True,
        help="a bundled name, model file or LVC.template; repeat it to join members",
    )
    parser.add_argument(
        "--untrusted",
        choices=ACTIONS,
        help="at an untrusted geometry: log it and go on (the default), stop the run cleanly "
        "after this step, or fail without an answer",
    )
    parser.add_argument(
        "--threshold",
        action="append",
        default=[],
        metavar="QUANTITY=VALUE",
        help="replace the model's limit on a spread, such as energies=0.05, in eV and Å",
    )
    parser.add_argument(
        "--fallback", type=Path, metavar="YAML", help="a reference method for untrusted geometries"
    )


def run(arguments: Namespace) -> None:
    models = [absolute_source(model) for model in arguments.model]
    thresholds = dict(map(_threshold, arguments.threshold))
    model = with_thresholds(current_model(models, Path())[0], thresholds)
    fallback = arguments.fallback and str(arguments.fallback.absolute())
    open_provider(model, fallback)
    trajectories = find_trajectories(arguments.folders)
    planned = {folder: settings_in(folder / "QM", models) for folder in trajectories}
    for folder, settings in planned.items():
        settings.untrusted = arguments.untrusted or settings.untrusted
        settings.fallback = fallback or settings.fallback
        settings.thresholds |= thresholds
        point_at_model(folder, settings)
    count = f"{len(planned)} trajectory folder{'s now use' if len(planned) > 1 else ' now uses'}"
    print(f"{count} {', '.join(models)} ({model.states}).")
    for note in model.notes:
        print(note)


def _threshold(text: str) -> tuple[str, float]:
    name, _, value = text.lower().partition("=")
    try:
        if name in QUANTITIES and 0 < float(value) < inf:
            return name, float(value)
    except ValueError:
        pass
    raise InputError(
        f"--threshold takes QUANTITY=VALUE, with a positive value and one of "
        f"{', '.join(QUANTITIES)}; not {text!r}."
    )
