"""A reference method as a provider, for the calculator, sampling and direct dynamics."""

import os
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Batch, Memory, Request, require_served
from ase_excited.core.signs import with_signs
from ase_excited.qm.continuity import follow, remembered
from ase_excited.qm.labelling import jobs_for, require_possible, run_jobs
from ase_excited.qm.method import StateMethod
from ase_excited.qm.methods import MethodSource, open_method
from ase_excited.qm.store import LabelStore, folder_beside


class Reference:
    """Computes all of the method's properties at every geometry, and keeps them in `folder`.

    For a method in a YAML file, `folder` is by default NAME.labels beside it. `workers` and
    `executor` are as for `label`. Signs and overlaps come from `continuity.follow`.
    """

    def __init__(
        self,
        method: MethodSource,
        folder: str | Path | None = None,
        *,
        workers: int | None = None,
        executor: Executor | None = None,
    ) -> None:
        opened = open_method(method)
        if not isinstance(opened, StateMethod):
            raise InputError("This method gives no electronic states: use it with `label`.")
        self.sources: tuple[str, ...] = ()
        if isinstance(method, str | os.PathLike):
            self.sources, folder = (os.fspath(method),), folder or folder_beside(Path(method))
        if folder is None:
            raise InputError("Name a folder in which the reference results are kept.")
        self.store = LabelStore(folder, opened)
        self.method, self.states, self._pool = opened, opened.served, (workers, executor)
        self.quantities = opened.wanted | {"energies"}
        if "nacs" in opened.wanted:
            self.quantities |= {"scaled_nacs"}
        if "gradients" in opened.wanted and (
            "nacs" in opened.wanted or not len(self.states.pairs[0])
        ):
            self.quantities |= {"overlaps"}

    def __getstate__(self) -> dict[str, Any]:
        # A copy in a worker is one of many, so it runs one calculation at a time.
        return vars(self) | {"_pool": (1, None)}

    def require_usable(self, numbers: Array, charge: int | None) -> None:
        """Name a missing program or an impossible method now, and not at the first geometry."""
        info = {} if charge is None else {"charge": charge}
        require_possible(
            self.store, jobs_for(self.method, [Atoms(numbers, info=info)]), self._pool[1]
        )

    def evaluate(
        self, batch: Batch, request: Request, previous: Memory | None = None
    ) -> tuple[Prediction, Memory]:
        """See `Provider.evaluate`."""
        require_served(request.quantities, self.quantities)
        if previous is None and "overlaps" in request.quantities:
            raise InputError("Overlaps need the previous geometry's memory; there is none yet.")
        labels, failures = self.labels(batch)
        if previous is not None:
            signs, overlaps = follow(self.states, previous, remembered(labels, batch.positions))
            labels = with_signs(labels, signs)
            labels.overlaps = overlaps
        wanted = request.quantities | {"energies"}
        if wanted & {"nacs", "scaled_nacs"}:
            wanted |= {"nacs", "scaled_nacs"}
        mean = Properties(self.states, **{name: getattr(labels, name) for name in wanted})
        prediction = Prediction(mean, doubts=dict(failures), failures=failures)
        return prediction, remembered(labels, batch.positions)

    def labels(self, batch: Batch) -> tuple[Properties, dict[int, str]]:
        """With the program's own signs, and NaN for the frames that failed; and their causes."""
        if batch.cell is not None:
            raise InputError("The atoms are periodic, but reference methods take molecules.")
        info = {} if batch.charge is None else {"charge": batch.charge}
        jobs = jobs_for(self.method, [Atoms(batch.numbers, p, info=info) for p in batch.positions])
        keys = run_jobs(self.store, jobs, *self._pool)
        causes = {frame: self.store.failure(key) for frame, key in enumerate(keys)}
        failures = {k: f"the reference failed, as {why}" for k, why in causes.items() if why}
        blank = self.method.blank_labels(len(batch.numbers))
        arrays = {
            name: np.full((len(keys), *v.shape), np.nan, v.dtype) for name, v in blank.items()
        }
        for found in self.store.datasets(keys):
            for name, values in arrays.items():
                values[np.delete(np.arange(len(keys)), list(failures))] = getattr(
                    found.labels, name
                )
        return self.method.dataset(batch.numbers, batch.positions, 0, arrays).labels, failures
