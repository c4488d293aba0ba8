"""Units as people write them, such as "Hartree/Bohr", "e*Å" or "cm-1", as factors to ours."""

import re
from functools import cache

from ase import units

from ase_excited.core.errors import InputError

_ENERGIES = {
    "ev": 1.0,
    "mev": 1e-3,
    "hartree": units.Hartree,
    "ha": units.Hartree,
    "eh": units.Hartree,
    "ry": units.Rydberg,
    "kcalmol": units.kcal / units.mol,
    "kjmol": units.kJ / units.mol,
    "wavenumber": units.invcm,
}
_LENGTHS = dict.fromkeys(("angstrom", "ångström", "ang", "a", "å"), 1.0) | {
    "bohr": units.Bohr,
    "a0": units.Bohr,
    "nm": units.nm,
    "pm": 0.01,
}
# name: (factor, powers of energy, length and charge)
_NAMES = (
    {name: (factor, (1, 0, 0)) for name, factor in _ENERGIES.items()}
    | {name: (factor, (0, 1, 0)) for name, factor in _LENGTHS.items()}
    | {f"e{name}": (factor, (0, 1, 1)) for name, factor in _LENGTHS.items()}
    | {"e": (1.0, (0, 0, 1)), "debye": (units.Debye, (0, 1, 1)), "d": (units.Debye, (0, 1, 1))}
)
# kind: (powers, its atomic unit, spellings to suggest)
_KINDS = {
    "length": ([(0, 1, 0)], "bohr", "angstrom, bohr, nm or pm"),
    "energy": ([(1, 0, 0)], "hartree", "eV, meV, hartree, Ry, kcal/mol, kJ/mol or cm-1"),
    "gradient": ([(1, -1, 0)], "hartree/bohr", "energy/length, as in eV/angstrom or hartree/bohr"),
    "nac": (
        [(0, -1, 0), (1, -1, 0)],
        "1/bohr",
        "1/angstrom or 1/bohr, or energy/length such as hartree/bohr for NACs times the gap",
    ),
    "dipole": ([(0, 1, 1)], "e*bohr", "debye, e*bohr or e*angstrom"),
}
_KINDS["soc"] = _KINDS["energy"]
_TERM = re.compile(r"(/?)(?:(\d+\.?\d*)|([^\W\d_]+0?)\^?(-1)?)")


def unit_factor(text: str, kind: str) -> float:
    """What to multiply by to get eV, Å and e. `kind` is "length", "energy", "gradient", ..."""
    return _parse(text, kind)[0]


def has_energy(nac_unit: str) -> bool:
    """Whether this is the unit of NACs that were multiplied by the gap."""
    return _parse(nac_unit, "nac")[1][0] == 1


@cache
def _parse(text: str, kind: str) -> tuple[float, tuple[int, ...]]:
    allowed, atomic, spellings = _KINDS[kind]
    plain = str(text).strip().lower().replace("**", "^").replace("⁻¹", "-1")
    plain = atomic if plain in ("au", "a.u.", "a.u") else plain
    plain = re.sub(r"(kcal|kj)\s*/\s*mol", r"\1mol", plain)
    plain = re.sub(r"\bcm\^?-1|\b1/cm", "wavenumber", plain)
    factor, powers = 1.0, (0, 0, 0)
    for word in re.sub(r"\s*/\s*", " /", re.sub("[*·⋅×]", " ", plain)).split():
        term = _TERM.fullmatch(word)
        if not term or not (float(term[2]) if term[2] else term[3].removesuffix("s") in _NAMES):
            break
        size, own = (float(term[2]), (0, 0, 0)) if term[2] else _NAMES[term[3].removesuffix("s")]
        power = -1 if bool(term[1]) != bool(term[4]) else 1
        factor *= size**power
        powers = tuple(a + power * b for a, b in zip(powers, own, strict=True))  # type: ignore[assignment]
    else:
        if powers in allowed:
            return factor, powers
    raise InputError(f"{text!r} is no {kind} unit. Write {spellings}; au means atomic units.")
