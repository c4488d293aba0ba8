"""Minima, and the lowest points at which two states cross, on ASE's optimisers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import Calculator

from ase_excited.calculator import ExcitedStateCalculator
from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.prediction import Prediction
from ase_excited.core.provider import Provider
from ase_excited.sampling.molecule import bare_copy, count_members, state_index

OPTIMIZERS = ("BFGS", "LBFGS", "FIRE", "BFGSLineSearch")
FMAX = 0.002  # eV/Å
CROSSING_FMAX = 0.01  # the penalty magnifies a network's rounding errors
MAX_STEPS = 2000
MAX_MOVE = 0.1  # Å in a step; longer ones soon leave what a learned model knows
TARGET_GAP = 0.01  # eV
PENALTY_WIDTH = 0.02 * units.Hartree
PENALTIES = 3.5 * 3.0 ** np.arange(8)


@dataclass(eq=False)
class Optimized:
    """The end of an optimisation.

    atoms       the last geometry
    prediction  the energies and the verdict there
    converged   whether the forces fell below the limit
    path        every geometry on the way, which makes good training data
    gap         between the two states of a crossing, in eV; None for a minimum
    member      whose states those are; None for the committee's mean
    """

    atoms: Atoms
    prediction: Prediction
    converged: bool
    path: list[Atoms]
    gap: float | None = None
    member: int | None = None


class _Penalty(Calculator):
    """The mean of two energies plus σ ΔE² / (|ΔE| + α) (Levine, Coe and Martínez 2008).

    It is smooth on a cone and across multiplicities, and needs no NACs.
    """

    implemented_properties = ["energy", "free_energy", "forces"]  # noqa: RUF012

    def __init__(self, source: ExcitedStateCalculator, pair: list[int], member: int | None) -> None:
        super().__init__()
        self.source, self.pair, self.member, self.strength = source, pair, member, 0.0

    def levels(self, atoms: Any) -> tuple[Prediction, Array, Array]:
        """The whole answer, and the pair's energies and gradients."""
        prediction = self.source.predict(atoms, ["gradients"], self.pair)
        own = prediction.mean if self.member is None else prediction.members[self.member]
        assert own.gradients is not None
        return prediction, own.energies[self.pair], own.gradients[self.pair]

    def calculate(self, atoms: Any = None, *arguments: Any, **options: Any) -> None:
        super().calculate(atoms, *arguments, **options)
        _, (first, second), gradients = self.levels(self.atoms)
        gap = second - first
        width = abs(gap) + PENALTY_WIDTH
        energy = (first + second) / 2 + self.strength * gap**2 / width
        slope = self.strength * gap * (width + PENALTY_WIDTH) / width**2
        forces = -gradients.mean(0) - slope * (gradients[1] - gradients[0])
        self.results = {"energy": energy, "free_energy": energy, "forces": forces}


def minimum(
    provider: Provider,
    atoms: Atoms,
    state: int | str | None = None,
    *,
    optimizer: str = "BFGS",
    fmax: float = FMAX,
    steps: int = MAX_STEPS,
) -> Optimized:
    """Relax a copy of `atoms`, with its constraints, on `state` (by default the lowest)."""
    index = state_index(provider, atoms, state)
    surface = ExcitedStateCalculator(provider, index, on_untrusted="ignore")
    converged, path = _descend(surface, atoms, optimizer, fmax, steps)
    return Optimized(path[-1], surface.predict(path[-1], ["gradients"], [index]), converged, path)


def crossing(
    provider: Provider,
    atoms: Atoms,
    states: Sequence[int | str],
    *,
    member: int | None = None,
    optimizer: str = "BFGS",
    fmax: float = CROSSING_FMAX,
    steps: int = MAX_STEPS,
) -> Optimized:
    """The lowest point near `atoms` at which two spin-free `states` meet.

    That is a conical intersection within a multiplicity, and a crossing between two. The penalty
    on the gap rises until the gap is under `TARGET_GAP` or stops falling: check `gap`.

    Members have their cones in slightly different places, so their mean has none. A conical
    intersection is therefore that of one `member`, by default the first.
    """
    pair = [provider.states.index(state) for state in states]
    if len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(f"A crossing needs two different states, not {list(states)}.")
    n_members = count_members(provider)
    if member is not None and member not in range(n_members):
        raise InputError(f"There is no member {member}: choose from 0 to {n_members - 1}.")
    if member is None and n_members > 1 and provider.states.same_spin[*pair]:
        member = 0
    surface = _Penalty(ExcitedStateCalculator(provider, on_untrusted="ignore"), pair, member)
    atoms, path, gap = atoms.copy(), [bare_copy(atoms)], np.inf
    for strength in PENALTIES:
        surface.strength = strength
        surface.reset()
        converged, stage = _descend(surface, atoms, optimizer, fmax, steps)
        path += stage[1:]
        atoms.positions = path[-1].positions
        prediction, energies, _ = surface.levels(atoms)
        earlier, gap = gap, float(np.ptp(energies))
        if gap < TARGET_GAP or gap > 0.9 * earlier or not converged:
            break
    return Optimized(path[-1], prediction, converged, path, gap, member)


def _descend(
    surface: Calculator, start: Atoms, optimizer: str, fmax: float, steps: int
) -> tuple[bool, list[Atoms]]:
    """Whether it converged, and every geometry from `start` on."""
    from ase import optimize  # loads SciPy, which `--help` should not wait for

    name = next((known for known in OPTIMIZERS if known.lower() == optimizer.lower()), None)
    if name is None:
        raise InputError(f"There is no optimizer {optimizer!r}: choose {', '.join(OPTIMIZERS)}.")
    if not (fmax > 0 and steps > 0):
        raise InputError(f"fmax is {fmax} and steps is {steps}: both must be positive.")
    atoms, path = bare_copy(start), []
    atoms.calc = surface
    atoms.set_constraint([constraint.copy() for constraint in start.constraints])
    with getattr(optimize, name)(atoms, logfile=None, maxstep=MAX_MOVE) as search:
        search.attach(lambda: path.append(bare_copy(atoms)))
        converged = bool(search.run(fmax=fmax, steps=steps))
    return converged, path
