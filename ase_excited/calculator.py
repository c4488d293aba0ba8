"""The ASE calculator: one surface of a multi-state model, with all states one call away."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError, UntrustedGeometryError, UntrustedGeometryWarning
from ase_excited.core.levels import Orbitals
from ase_excited.core.prediction import Prediction
from ase_excited.core.provider import Batch, Memory, Provider, Request, stated_cell, stated_charge
from ase_excited.level_methods import LevelMethods
from ase_excited.qm.providers import open_provider
from ase_excited.runtime.derivatives import mixed_gradients
from ase_excited.runtime.loading import ModelSource
from ase_excited.runtime.predict import make_request, require_answered

# A geometry continues the last one if no coordinate moved further. It then keeps the mapping of
# atoms and the signs of the states; otherwise it counts as a new molecule.
CONTINUITY = 0.4  # Å

OnUntrusted = str | Callable[[Atoms, Prediction], object]


@dataclass(slots=True, eq=False)
class _Point:
    """What is known of the present geometry."""

    batch: Batch
    previous: Memory | None
    memory: Memory
    request: Request | None
    frames: Prediction
    prediction: Prediction


class ExcitedStateCalculator(LevelMethods, Calculator):
    """Energy, forces and dipole of one state, from the mean of a committee.

    model         a bundled name, a path, a list of paths, a reference method's YAML file, or a
                  provider such as a `Committee` or a `Fallback`
    state         a label such as "S1", or an index into the spin-free order; the lowest by default
    spin_mixed    follow an eigenstate of the Hamiltonian with SOCs; `state` then indexes those
    on_untrusted  "warn" (once), "raise", "ignore", or a function of (atoms, prediction)
    thresholds    per quantity, spreads to use instead of the model's own

    `set` changes any of these.
    """

    implemented_properties = ["energy", "free_energy", "forces", "dipole"]  # noqa: RUF012
    OPTIONS: ClassVar = ("model", "state", "spin_mixed", "on_untrusted", "thresholds")

    def __init__(
        self,
        model: ModelSource | Sequence[ModelSource] | Provider,
        state: int | str = 0,
        *,
        spin_mixed: bool = False,
        on_untrusted: OnUntrusted = "warn",
        thresholds: Mapping[str, float] | None = None,
    ) -> None:
        self._options: dict[str, Any] = {}
        self._point: _Point | None = None
        self._warned = False
        super().__init__()
        self.set(
            model=model,
            state=state,
            spin_mixed=spin_mixed,
            on_untrusted=on_untrusted,
            thresholds=thresholds,
        )

    def set(self, **changes: Any) -> dict[str, Any]:
        """Change options. If one is wrong, none changes."""
        if not changes:
            return {}
        if unknown := changes.keys() - set(self.OPTIONS):
            raise InputError(
                f"The calculator has no option {', '.join(unknown)}; "
                f"there are {', '.join(self.OPTIONS)}."
            )
        options = self._options | changes
        options["model"] = open_provider(options["model"])
        model = options["model"]
        if options["thresholds"]:
            model = model.with_thresholds(options["thresholds"])
        reaction = options["on_untrusted"]
        if not (callable(reaction) or reaction in ("warn", "raise", "ignore")):
            raise InputError(
                f"on_untrusted is {reaction!r}: give 'warn', 'raise', 'ignore' or a function."
            )
        self._active = _active_index(model, options["state"], options["spin_mixed"])
        self.model: Provider = model
        self._options = options
        self.implemented_properties = type(self).implemented_properties[
            : 4 if "dipoles" in model.quantities else 3
        ]
        # These go into trajectory files, so they must be JSON.
        self.parameters.update(
            model=[os.fspath(source) for source in getattr(model, "sources", ())],
            state=self._active if options["spin_mixed"] else model.states[self._active],
            spin_mixed=bool(options["spin_mixed"]),
        )
        self.results = {}
        if changes.keys() - {"state", "spin_mixed"}:
            self.reset()
        return changes

    def reset(self) -> None:
        super().reset()
        self._point = None

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """What changed since the last call. Exact, and much faster than ASE's comparison."""
        if self._point is None or self.atoms is None:
            return list(all_changes)
        batch = self._point.batch
        same = {
            "numbers": atoms.numbers.tobytes() == batch.numbers.tobytes(),
            "positions": atoms.positions.tobytes() == batch.positions.tobytes(),
            "cell": _same_cell(atoms, batch.cell),
            "initial_charges": stated_charge(atoms) == batch.charge,
            "info": not isinstance(self.model.states, Orbitals),  # may hold baseline levels
        }
        return [name for name, unchanged in same.items() if not unchanged]

    def get_property(
        self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True
    ) -> Any:
        if name not in self.implemented_properties:
            raise PropertyNotImplementedError(f"{name} property not implemented")
        atoms = self._given_or_last(atoms)
        if name not in self.results or self.check_state(atoms):
            # Writers ask for the dipole without allowing a calculation, and may go without.
            if not allow_calculation:
                return None
            self.calculate(atoms, [name])
        result = self.results[name]
        return result.copy() if isinstance(result, np.ndarray) else result

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Iterable[str] = ("energy",),
        system_changes: Iterable[str] = all_changes,
    ) -> None:
        """Energy and forces come together; the dipole when it is asked for."""
        mixed, active = self._options["spin_mixed"], self._active
        quantities = {"gradients"} | ({"dipoles"} if "dipole" in properties else set())
        if mixed:
            request = Request(frozenset(quantities | {"socs"}))
        else:
            request = Request(frozenset(quantities), np.array([active]))
        point = self._evaluate(self._given_or_last(atoms), request)
        mean = point.prediction.mean
        assert mean.gradients is not None
        if mixed:
            energies, mixing = np.linalg.eigh(mean.hamiltonian)
            gradients = mixed_gradients(self.model, point.batch, point.memory, point.frames.mean)[0]
        else:
            energies, gradients = mean.energies, mean.gradients
        energy = float(energies[active])
        if not np.isfinite(energy + gradients[active].sum()):
            raise UntrustedGeometryError(f"There is no result: {point.prediction.doubts[0]}.")
        self.results = {"energy": energy, "free_energy": energy, "forces": -gradients[active]}
        if mean.dipoles is not None and mixed:
            matrices = mean.states.over_sublevels(np.moveaxis(mean.dipoles, -1, 0))
            self.results["dipole"] = np.vecdot(mixing[:, active], matrices @ mixing[:, active]).real
        elif mean.dipoles is not None:
            self.results["dipole"] = mean.dipoles[active, active].copy()

    def predict(
        self,
        atoms: Atoms | None = None,
        properties: Iterable[str] | None = None,
        states: Iterable[int | str] | None = None,
    ) -> Prediction:
        """Every state, as from `Committee.predict`, with signs that are continuous along a path."""
        request = make_request(self.model, properties, states)
        point = self._evaluate(self._given_or_last(atoms), request, reuse=False)
        # The caller owns these arrays now and may change them, so they serve no later call.
        point.request = None
        return point.prediction

    def record(self, dynamics: Any, properties: Iterable[str] = ("energies",)) -> None:
        """Keep all states and their spread in the `info` of an optimiser's or MD's atoms.

        Trajectory files then hold "state_energies", "state_energies_std" and so on for each of
        `properties`, with "active_state" and "trusted". SOCs come as "_real" and "_imag" parts.
        """
        request = make_request(self.model, properties, None)
        atoms = dynamics.atoms

        def fill() -> None:
            prediction = self._evaluate(atoms, request).prediction
            atoms.info.update(active_state=self.parameters["state"], trusted=prediction.trusted)
            for name in request.quantities | {"energies"}:
                key, values = f"state_{name}", getattr(prediction.mean, name)
                if np.iscomplexobj(values):
                    atoms.info.update({f"{key}_real": values.real, f"{key}_imag": values.imag})
                else:
                    atoms.info[key] = values.copy()
                if prediction.std is not None:
                    atoms.info[f"{key}_std"] = getattr(prediction.std, name)

        # An attached observer would run after the trajectory writer, a step too late.
        dynamics.insert_observer(fill)

    def _given_or_last(self, atoms: Atoms | None) -> Atoms:
        if atoms is None and self.atoms is None:
            raise InputError("The calculator has seen no atoms yet: pass them.")
        return self.atoms if atoms is None else atoms

    def _evaluate(self, atoms: Atoms, request: Request, reuse: bool = True) -> _Point:
        last = self._point
        moved = bool(self.check_state(atoms))
        if last is not None and not moved:
            if reuse and last.request and _covers(last.request, request):
                return last
            batch, previous = last.batch, last.previous
        else:
            self.results, self._point, self.atoms = {}, None, atoms.copy()
            batch = Batch.from_atoms([self.atoms])
            previous = last.memory if last and _continues(last.batch, batch) else None
        # A further call for one geometry continues from the first, unless it is for overlaps.
        again = last is not None and not moved and "overlaps" not in request.quantities
        frames, memory = self.model.evaluate(
            batch, request, last.memory if last and again else previous
        )
        require_answered(frames)
        point = _Point(batch, previous, memory, request, frames, frames[0])
        if frames.doubts and (moved or last is None or last.prediction.trusted):
            self._react(atoms, point.prediction)
        self._point = point
        return point

    def _react(self, atoms: Atoms, prediction: Prediction) -> None:
        reaction = self._options["on_untrusted"]
        message = f"The model does not trust this geometry: {prediction.doubts[0]}."
        if callable(reaction):
            reaction(atoms.copy(), prediction)
        elif reaction == "raise":
            raise UntrustedGeometryError(message)
        elif reaction == "warn" and not self._warned:
            self._warned = True
            warnings.warn(f"{message} Later ones pass silently.", UntrustedGeometryWarning, 6)


def _active_index(model: Provider, state: int | str, spin_mixed: bool) -> int:
    if not spin_mixed:
        return model.states.index(state)
    if "socs" not in model.quantities:
        raise InputError("The model has no socs, so it has no spin-mixed states.")
    if isinstance(state, str) or state not in range(model.states.n_sublevels):
        raise InputError(
            f"There is no spin-mixed state {state!r}: they have no labels, so give an index from "
            f"0 to {model.states.n_sublevels - 1}."
        )
    return int(state)


def _same_cell(atoms: Atoms, cell: Array | None) -> bool:
    stated = stated_cell(atoms)
    return stated is cell if stated is None or cell is None else bool((stated == cell).all())


def _continues(last: Batch, batch: Batch) -> bool:
    if last.numbers.tobytes() != batch.numbers.tobytes():
        return False
    return bool(np.abs(batch.positions - last.positions).max() < CONTINUITY)


def _covers(answered: Request, request: Request) -> bool:
    if not request.quantities - {"energies"} <= answered.quantities:
        return False
    if "gradients" not in request.quantities or answered.gradients is None:
        return True
    return request.gradients is not None and set(request.gradients) <= set(answered.gradients)
