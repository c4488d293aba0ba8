"""The class for SHARC 4's driver.py, hybrid interfaces and set-up scripts.

This is the only module that imports SHARC, which must be on the Python path.
"""

from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from ase import units
from ase.symbols import symbols2numbers
from SHARC_FAST import SHARC_FAST
from utils import question

from ase_excited.core.states import States
from ase_excited.io.qm_in import QMIn, spin_charge
from ase_excited.runtime.cache import absolute_source, current_model
from ase_excited.sharc.answer import TASKS, answer
from ase_excited.sharc.folders import Folders
from ase_excited.sharc.settings import TEMPLATE, Settings, read_settings, settings_in
from ase_excited.sharc.setup import write_template

_FEATURES = frozenset(TASKS) - {"nacdt"}  # SHARC's classes have no NACDT


class SHARC_ASE_EXCITED(SHARC_FAST):
    """Gives the answers of the file interface, and keeps the same logs and saved steps."""

    @staticmethod
    def name() -> str:
        return "ASE_EXCITED"

    @staticmethod
    def description() -> str:
        return "     FAST interface for committees of machine-learned models (ase_excited)"

    @staticmethod
    def version() -> str:
        return version("ase_excited")

    @staticmethod
    def versiondate() -> datetime:
        return datetime.fromtimestamp(Path(__file__).stat().st_mtime)

    @staticmethod
    def authors() -> str:
        return "The ase_excited developers"

    @staticmethod
    def changelogstring() -> str:
        return "See the change log of ase_excited."

    def get_features(self, KEYSTROKES: TextIO | None = None) -> set[str]:
        return set(_FEATURES)

    def get_infos(self, INFOS: dict[str, Any], KEYSTROKES: TextIO | None = None) -> dict[str, Any]:
        """Ask for a template or, more simply, a model."""
        reply = question(
            f"Model (a bundled name, model file or LVC.template), or an {TEMPLATE}:",
            str,
            KEYSTROKES=KEYSTROKES,
            default=TEMPLATE if Path(TEMPLATE).is_file() else None,
        )
        path = Path(absolute_source(reply))
        self._settings = read_settings(path) if path.name == TEMPLATE else Settings([reply])
        folder = path.parent if path.name == TEMPLATE else Path()
        self._settings.models = [absolute_source(m, folder) for m in self._settings.models]
        current_model(self._settings.models, folder)
        return INFOS

    def prepare(self, INFOS: dict[str, Any], dir_path: str) -> None:
        write_template(Path(dir_path), self._settings)

    def read_resources(self, resources_file: str = "", kw_whitelist: Any = None) -> None:
        self._read_resources = True

    def read_template(self, template_file: str = TEMPLATE, kw_whitelist: Any = None) -> None:
        # Hybrid interfaces enter a child's folder for this call only.
        path = Path(template_file).absolute()
        self._folders = Folders.around(path.parent)
        self._settings = settings_in(path.parent, name=path.name)
        self._read_template = True

    def setup_interface(self) -> None:
        super().setup_interface()
        molecule = self.QMin.molecule
        self._numbers = np.array(symbols2numbers(molecule["elements"]))
        self._served = States(molecule["states"])
        self._charge = spin_charge(self._served, molecule["charge"])

    def run(self) -> None:
        molecule, requests = self.QMin.molecule, self.QMin.requests
        tasks = {"h"} | {task for task in _FEATURES if requests[task]}
        if molecule["point_charges"]:
            tasks.add("point_charges")
        # The driver overwrites all gradients at each call, so none are selected.
        request = QMIn(
            self._numbers,
            self.QMin.coords["coords"] * units.Bohr,
            self._served,
            tasks,
            charge=self._charge,
            step=self.QMin.save["step"],
            savedir=self.QMin.save["savedir"],
        )
        result = answer(request, self._settings, self._folders)
        if result.warning:
            self.log.warning(result.warning)
        self.QMout.allocate(molecule["states"], molecule["natom"])
        for name in _FEATURES:
            self.QMout.__dict__.pop(name, None)  # the driver reads whichever are present
        for name, block in result.blocks.items():
            if name == "phases":
                block = block[:, 0].astype(complex)
            elif name == "dmdr":
                block = np.moveaxis(block, 2, 0)
            self.QMout[name] = block
        self.QMout.prop1d = [
            (label, values[self._served.sublevel_states])
            for label, values in result.spreads.items()
        ]
