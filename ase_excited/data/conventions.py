"""Deciding on units and signs, from what the file, the user and the data each say."""

from collections import Counter
from typing import Any

import numpy as np

from ase_excited.core.errors import InputError
from ase_excited.data import evidence
from ase_excited.data.close_pairs import ClosePairs
from ase_excited.io.raw import Raw, ReadOptions, flag
from ase_excited.io.units import has_energy, unit_factor

USUAL, INFERRED = "usual for this format", "inferred"  # the reasons that nothing has confirmed
PRODUCT_UNITS = ("eV/angstrom", "hartree/bohr", "hartree/angstrom", "eV/bohr")


class Conventions:
    """The decisions about one `Raw`, and the reason for each.

    `shown` is what the data of its file have shown so far, shared with the file's other molecules.
    """

    def __init__(self, raw: Raw, options: ReadOptions, shown: dict[str, Any]) -> None:
        self.raw, self.options, self.shown = raw, options, shown
        self.chosen: dict[str, Any] = {}
        self.reasons: dict[str, str] = {}

    def claim(self, name: str) -> Any:
        """What the file states, or else what the user says, or else what is customary."""
        return self.raw.stated.get(name) or getattr(self.options, name) or self.raw.usual.get(name)

    def derived(self, unit: str) -> str | None:
        """`unit` in terms of {energy} and {length}, if those two can stand for a whole system.

        Files in hartree and Å, or eV and bohr, hold their other quantities in any unit at all.
        """
        length, energy = self.chosen["length_unit"], self.chosen["energy_unit"]
        told = self.options.length_unit and self.options.energy_unit
        if told or (
            _same("length_unit", length, "bohr") and _same("energy_unit", energy, "hartree")
        ):
            return unit.format(length=length, energy=energy)
        return None

    def decide(self, name: str, measured: Any, how: str, examples: str, default: Any = None) -> Any:
        """Settle one convention. `measured` is what the data show by `how`, if they show any."""
        if measured is not None:
            self.shown.setdefault(name, measured)
        elif name in self.shown:
            measured, how = self.shown[name], "the other frames of the file"
        stated, given = self.raw.stated.get(name), getattr(self.options, name)
        usual = self.raw.usual.get(name) or default
        custom = USUAL if name in self.raw.usual else INFERRED
        claims = {"stated by the file": stated, "as given": given, custom: usual}
        if not self.options.check:
            claims = {"as given": given} | claims
        made = {reason: value for reason, value in claims.items() if value is not None}
        if measured is None or (not self.options.check and (stated or given)):
            if not made:
                raise InputError(
                    f"{self.raw.path} does not state its {_words(name)}, and the data do not "
                    f"settle it. Give {flag(name)} ({name}= in Python): {examples}."
                )
            reason, value = next(iter(made.items()))
        else:
            backing = (stated, given, None if stated else usual)
            if (stated or given) and not any(_same(name, measured, one) for one in backing):
                source = "the file states" if stated else f"{flag(name)} says"
                raise InputError(
                    f"{self.raw.path}: {source} that its {_words(name)} is {stated or given}, but "
                    f"{how} show {measured}. Give {flag(name)} {measured}, or insist with "
                    "--no-checks."
                )
            reason, value = f"shown by {how}", measured
        if given is not None and not _same(name, value, given):
            # A flag serves all sources of a command, and may be meant for another.
            self.raw.notes.append(
                f"{flag(name)} {given} was not applied to {self.raw.path}: its {_words(name)} is "
                f"{value} ({reason})."
            )
        self.chosen[name], self.reasons[name] = value, f"{value} ({reason})"
        return value

    def factor(self, name: str) -> float:
        try:
            return unit_factor(self.chosen[name], name.removesuffix("_unit"))
        except InputError as error:
            raise InputError(f"{self.raw.path}: {error}") from None

    def closest_unit(self, name: str, factor: float, units: list[str], within: float) -> str | None:
        """The first of the claimed unit and `units` that is `factor`, to a share `within`."""
        for unit in filter(None, (self.claim(name), getattr(self.options, name), *units)):
            if abs(np.log(unit_factor(unit, name.removesuffix("_unit")) / factor)) < within:
                return unit
        return None


def _words(name: str) -> str:
    return name.replace("_", " ").replace("nac", "NAC").replace("soc", "SOC")


def _same(name: str, first: Any, second: Any) -> bool:
    if first is None or second is None or not name.endswith("_unit"):
        return first == second
    if name == "nac_unit" and has_energy(first) != has_energy(second):
        return False
    kind = name.removesuffix("_unit")
    return bool(np.isclose(unit_factor(first, kind), unit_factor(second, kind), rtol=1e-4, atol=0))


def _basic_units(raw: Raw) -> dict[str, str | None]:
    arrays = raw.arrays
    # Periodic codes leave out the core electrons, so their total energies tell nothing.
    energy = None if raw.pbc.any() else evidence.energy_unit(raw.numbers, arrays["energies"])
    length = evidence.length_unit(raw.numbers, arrays["positions"], raw.periods)
    return {"length_unit": length, "energy_unit": energy}


def common_units(raws: list[Raw]) -> dict[str, Any]:
    """The length and energy unit that most molecules of one file show, for those that show none."""
    shown = [_basic_units(raw) for raw in raws[:50]] if raws[1:] else []
    votes = Counter(vote for units in shown for vote in units.items() if vote[1])
    return dict(vote for vote, _ in reversed(votes.most_common()))


def convert_geometry_and_energy(conventions: Conventions) -> None:
    arrays, measured = conventions.raw.arrays, _basic_units(conventions.raw)
    examples = "angstrom or bohr"
    conventions.decide("length_unit", measured["length_unit"], "the bond lengths", examples)
    for name in arrays.keys() & {"positions", "cell"}:
        arrays[name] *= conventions.factor("length_unit")
    examples = "eV, hartree or kcal/mol"
    conventions.decide("energy_unit", measured["energy_unit"], "the total energies", examples)
    arrays["energies"] *= conventions.factor("energy_unit")


def convert_gradients(conventions: Conventions, pairs: ClosePairs) -> None:
    raw, arrays = conventions.raw, conventions.raw.arrays
    own = "{energy_unit}/{length_unit}".format(**conventions.chosen)
    factor = evidence.gradient_factor(pairs, arrays["energies"], arrays["gradients"])
    sign = unit = None
    if factor is not None:
        sign = 1 if factor > 0 else -1
        unit = conventions.closest_unit("gradient_unit", abs(factor), [own, *PRODUCT_UNITS], 0.2)
        if unit is None and conventions.options.check:
            raise InputError(
                f"{raw.path}: the gradients are the slope of the energies only when multiplied by "
                f"{factor:.4g}, which fits no common unit. Check --length-unit and --energy-unit, "
                "give --gradient-unit, or go without with --ignore gradients."
            )
    # Forces that accompany positions in Å and energies in eV or per mole are in the same units.
    ordinary = conventions.factor("length_unit") == 1 and conventions.factor("energy_unit") <= 1
    default = own if ordinary else conventions.derived("{energy}/{length}")
    how = "the energy differences"
    conventions.decide("gradient_unit", unit, how, "eV/angstrom or hartree/bohr", default)
    sign = conventions.decide("gradient_sign", sign, how, "1 for gradients, -1 for forces")
    arrays["gradients"] *= sign * conventions.factor("gradient_unit")
    if evidence.gradients_disagree(pairs, arrays["energies"], arrays["gradients"]):
        raw.doubts.append(f"The gradients of {raw.path} do not match its energy differences.")
