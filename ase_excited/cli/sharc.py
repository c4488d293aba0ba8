"""Answer one SHARC request, with QM.out beside it.

For whole trajectories use setup-sharc, whose runQM.sh keeps the model loaded between steps.
"""

import sys
from argparse import ArgumentParser, Namespace

from ase_excited.runtime.cache import absolute_source
from ase_excited.sharc.files import answer_file


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("request", metavar="QM.in")
    parser.add_argument(
        "--model",
        action="append",
        help="a bundled name, model file or LVC.template; repeat it to join members "
        "(default: that of ASE_EXCITED.template beside the request)",
    )


def run(arguments: Namespace) -> None:
    models = [absolute_source(model) for model in arguments.model or ()]
    if warning := answer_file(arguments.request, models):
        print(f"ase-excited: {warning}", file=sys.stderr)
