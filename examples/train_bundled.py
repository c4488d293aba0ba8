"""Retrain the bundled committees.

    python examples/train_bundled.py DATA_FOLDER OUTPUT_FOLDER [NAME ...]

DATA_FOLDER holds ch2nh2_eg.npz, ch2nh2_nac.npz and fulvene.npz; docs/models.md names their
sources. Their splits are kept, so no test frame is seen. Together they take about 20 CPU minutes.
"""

import argparse
from pathlib import Path

from ase_excited import train

RECIPES = {
    "ch2nh2": {
        "files": ["ch2nh2_eg.npz", "ch2nh2_nac.npz"],
        "steps": 9_000,
        "credit": "MR-CISD data of Westermayr et al., Chem. Sci. 10, 8100 (2019)",
    },
    "fulvene": {
        "files": ["fulvene.npz"],
        "steps": 5_000,
        "credit": "CASSCF data of Westermayr, Gastegger and Marquetand, "
        "J. Phys. Chem. Lett. 11, 3828 (2020)",
    },
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("output", type=Path)
parser.add_argument("names", nargs="*", default=list(RECIPES))
parser.add_argument("--steps", type=int, help="instead of the recipe's")
parser.add_argument("--workers", type=int, default=1, help="the weights depend on this")
arguments = parser.parse_args()

for name in arguments.names:
    recipe = RECIPES[name]
    train(
        [arguments.data / file for file in recipe["files"]],
        arguments.output / f"{name}.aex",
        steps=arguments.steps or recipe["steps"],
        credit=recipe["credit"],
        workers=arguments.workers,
    )
