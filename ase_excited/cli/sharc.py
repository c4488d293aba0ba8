"""Answer a SHARC request, with QM.out beside it; or several, such as ICOND_*/QM.in.

For whole trajectories use setup-sharc, whose runQM.sh keeps the model loaded between steps.
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ase_excited.core.errors import AseExcitedError, InputError
from ase_excited.runtime.cache import absolute_source
from ase_excited.sharc.files import answer_file, discard_answer


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("requests", metavar="QM.in", nargs="+")
    parser.add_argument(
        "--model",
        action="append",
        help="a bundled name, model file or LVC.template; repeat it to join members "
        "(default: that of ASE_EXCITED.template beside the request)",
    )


def run(arguments: Namespace) -> None:
    models = [absolute_source(model) for model in arguments.model or ()]
    requests = [Path(request) for request in arguments.requests]
    for request in requests:  # a failure must not leave old answers beside the later ones
        discard_answer(request)
    for request in requests:
        which = f"{request}: " if len(requests) > 1 else ""
        try:
            warning = answer_file(request, models)
        except AseExcitedError as error:
            raise InputError(f"{which}{error}") from None
        if warning:
            print(f"ase-excited: {which}{warning}", file=sys.stderr)
