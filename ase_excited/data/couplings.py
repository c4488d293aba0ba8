"""The units, signs and spin axes of NACs, dipoles and SOCs."""

import numpy as np
from ase.units import Bohr, Hartree

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.properties import MIN_GAP, signed_gaps
from ase_excited.core.spin import (
    CARTESIAN_TRIPLETS,
    norm_factors,
    soc_norms,
    socs_from_program,
    wigner_eckart_misfit,
)
from ase_excited.data import evidence
from ase_excited.data.close_pairs import ClosePairs
from ase_excited.data.conventions import PRODUCT_UNITS, Conventions
from ase_excited.io.raw import SOC_PROGRAMS, Raw
from ase_excited.io.units import has_energy, unit_factor

# Couplings times the gap are about as large as differences between gradients: in five published
# sets the median ratio is 0.3 to 0.6. A wrong energy unit moves it 27-fold.
_PLAUSIBLE_RATIO = (0.03, 5.0)
_BATCH = 1000


def convert_nacs(conventions: Conventions, pairs: ClosePairs) -> None:
    """Leaves both forms of the NACs in the arrays."""
    raw, arrays = conventions.raw, conventions.raw.arrays
    nacs, energies = arrays["nacs"], arrays["energies"]
    gaps = _gaps(energies[pairs.first]), _gaps(energies[pairs.second])
    scaled = _is_scaled(conventions)
    steps = evidence.CouplingSteps(pairs, nacs, gaps, scaled)
    by_overlaps = factor = None
    if "overlaps" in arrays and not scaled:
        by_overlaps = evidence.overlap_factor(
            arrays["positions"], raw.periods, nacs, arrays["overlaps"]
        )
    if by_overlaps is not None:
        factor = abs(by_overlaps)
    elif "gradients" in arrays:
        factor = evidence.nac_factor(raw.states, steps, pairs.ends(arrays["gradients"]))
    how = "the overlaps" if by_overlaps else "the changes between close frames"
    unit = _decide_nac_unit(conventions, scaled, factor, how)
    sign = int(np.sign(by_overlaps)) if by_overlaps else evidence.nac_sign(raw.states, steps)
    nacs *= _decide_nac_sign(conventions, sign, how) * conventions.factor("nac_unit")
    gap = _gaps(energies)[..., None, None]
    if has_energy(unit):
        nacs *= np.sign(np.arange(len(raw.states)) - np.arange(len(raw.states))[:, None])[
            ..., None, None
        ]
        arrays["nacs"], arrays["scaled_nacs"] = nacs / gap, nacs
    else:
        # Where the gap was rounded to nothing, the product with it is unknown.
        nacs[(np.abs(gap[..., 0, 0]) <= MIN_GAP) & np.nan_to_num(nacs[..., 0, :]).any(-1)] = np.nan
        arrays["scaled_nacs"] = nacs * gap


def _gaps(energies: Array) -> Array:
    """E_j - E_i, (F, S, S), floored in size, for states that need not be in order yet."""
    falling = np.triu(energies[:, None, :] < energies[:, :, None])
    return np.where(falling | falling.mT, -1, 1) * signed_gaps(energies)


def _pair_sample(raw: Raw) -> tuple[Array, Array]:
    """The NACs as stored, (F, P, N, 3), and their gaps, (F, P), in a sample of the frames."""
    i, j = raw.states.pairs
    energies = evidence.sample(raw.arrays["energies"])
    return evidence.sample(raw.arrays["nacs"])[:, i, j], np.abs(energies[:, j] - energies[:, i])


def _is_scaled(conventions: Conventions) -> bool:
    """Whether the NACs were multiplied by the gap."""
    raw = conventions.raw
    if unit := raw.stated.get("nac_unit") or conventions.options.nac_unit:
        return has_energy(unit)
    measured = raw.stated.get("nacs_are_scaled") or evidence.nacs_are_scaled(*_pair_sample(raw))
    if measured is None:
        measured = conventions.shown.get("nacs_are_scaled")
    else:
        conventions.shown.setdefault("nacs_are_scaled", measured)
    return has_energy(raw.usual.get("nac_unit", "1/bohr")) if measured is None else measured


def _decide_nac_unit(conventions: Conventions, scaled: bool, factor: float | None, how: str) -> str:
    raw = conventions.raw
    if "nac_unit" in raw.usual and has_energy(raw.usual["nac_unit"]) != scaled:
        del raw.usual["nac_unit"]
    units = list(PRODUCT_UNITS) if scaled else ["1/bohr", "1/angstrom"]
    measured = conventions.closest_unit("nac_unit", factor, units, 0.25) if factor else None
    default = conventions.derived("{energy}/{length}" if scaled else "1/{length}")
    if scaled and not measured and (ratio := _ratio_to_gradients(raw)):
        # In a file with positions in bohr, NACs may have stayed in atomic units.
        in_bohr = conventions.factor("length_unit") == Bohr
        low, high = _PLAUSIBLE_RATIO
        guesses = filter(None, (default, "hartree/bohr" if in_bohr else None))
        default = next((u for u in guesses if low < ratio * unit_factor(u, "nac") < high), None)
    examples = "hartree/bohr or eV/angstrom, as they look multiplied by the gap"
    return conventions.decide(
        "nac_unit", measured, how, examples if scaled else "1/bohr or 1/angstrom", default
    )


def _ratio_to_gradients(raw: Raw) -> float | None:
    if "gradients" not in raw.arrays:
        return None
    i, j = raw.states.pairs
    gradients = evidence.sample(raw.arrays["gradients"])
    differences = np.linalg.norm(gradients[:, j] - gradients[:, i], axis=(2, 3))
    sizes = np.linalg.norm(_pair_sample(raw)[0], axis=(2, 3))
    known = (differences > 0) & (sizes > 0)
    return float(np.median(sizes[known] / differences[known])) if known.any() else None


def _decide_nac_sign(conventions: Conventions, measured: int | None, how: str) -> int:
    """Negating all NACs is a mere change of state signs, unless their pairs close a loop."""
    raw = conventions.raw
    known = np.triu(np.isfinite(raw.arrays["nacs"][..., 0, 0]), 1)
    blocks = raw.states.blocks.values()
    loops = any((known[:, b, b].sum((1, 2)) >= b.stop - b.start).any() for b in blocks)
    if not loops and not raw.arrays.keys() & {"dipoles", "socs", "overlaps"}:
        return conventions.options.nac_sign or 1
    examples = "1 if the pair i < j holds <i|d/dR j>, -1 if it holds <j|d/dR i>"
    return conventions.decide("nac_sign", measured, how, examples, None if loops else 1)


def convert_dipoles(conventions: Conventions, pairs: ClosePairs) -> None:
    raw, dipoles = conventions.raw, conventions.raw.arrays["dipoles"]
    default = conventions.derived("e*{length}")
    if conventions.factor("length_unit") == Bohr and conventions.factor("energy_unit") == 1:
        # Scripts that bring whole files from hartree to eV multiply the dipoles too.
        default = f"e*bohr/{Hartree:.6f}" if _too_strong(raw, Bohr) else default
    conventions.decide("dipole_unit", None, "", "e*bohr, debye or e*angstrom", default)
    if conventions.options.check and _too_strong(raw, conventions.factor("dipole_unit")):
        raise InputError(
            f"{raw.path}: in {conventions.chosen['dipole_unit']}, the transition dipoles are "
            "stronger than this many electrons allow. Give --dipole-unit, or --ignore dipoles."
        )
    measured = evidence.dipole_sign(raw.states, pairs, dipoles)
    how = "the changes between close frames"
    sign = conventions.decide("dipole_sign", measured, how, "1, or -1 to negate transition dipoles")
    signs = np.where(np.eye(len(raw.states)), 1, sign)[..., None]
    dipoles *= signs * conventions.factor("dipole_unit")


def _too_strong(raw: Raw, factor: float) -> bool:
    """Oscillator strengths from the lowest state sum to the number of electrons at most."""
    energies = evidence.sample(raw.arrays["energies"]) / Hartree
    dipoles = evidence.sample(raw.arrays["dipoles"])[:, 0] * (factor / Bohr)
    strengths = 2 / 3 * (energies - energies[:, :1]) * (dipoles**2).sum(-1)
    return bool(np.median(np.nansum(strengths, axis=1)) > raw.numbers.sum())


def convert_socs(conventions: Conventions) -> None:
    """Leaves `soc_norms` in the arrays, and `socs`, if any, in true M_S and axes."""
    raw, arrays = conventions.raw, conventions.raw.arrays
    default = conventions.derived("{energy}")
    conventions.decide("soc_unit", None, "", "cm-1, hartree or eV", default)
    if "socs" in arrays:
        socs = arrays["socs"]
        socs *= conventions.factor("soc_unit")
        program = _decide_program(conventions, evidence.sample(socs, 100))
        arrays["soc_norms"] = np.empty((len(socs), len(raw.states), len(raw.states)))
        for start in range(0, len(socs), _BATCH):
            batch = slice(start, start + _BATCH)
            socs[batch] = socs_from_program(raw.states, socs[batch], program)
            arrays["soc_norms"][batch] = soc_norms(raw.states, socs[batch])
    else:
        arrays["soc_norms"] *= conventions.factor("soc_unit")
    # Some programs leave out whole classes of pairs, such as those of two triplets.
    absent = ~np.nan_to_num(arrays["soc_norms"]).any(0) & (norm_factors(raw.states) > 0)
    arrays["soc_norms"][:, absent] = np.nan
    if "socs" in arrays:
        state = raw.states.sublevel_states
        arrays["socs"][:, absent[np.ix_(state, state)]] = np.nan


def _decide_program(conventions: Conventions, socs: Array) -> str:
    states = conventions.raw.states
    examples = f"one of {', '.join(SOC_PROGRAMS)}, for the spin axes; or else --ignore socs"
    program = conventions.decide("soc_program", None, "", examples)
    if program not in SOC_PROGRAMS:
        raise InputError(f"{conventions.raw.path}: the SOC program must be {examples}.")
    if program in CARTESIAN_TRIPLETS:
        socs = socs_from_program(states, socs, program)
    if (misfit := wigner_eckart_misfit(states, socs)) > 0.05:
        raise InputError(
            f"{conventions.raw.path}: {misfit:.0%} of the SOC matrix does not fit the states "
            f"{states} in the spin basis of {program}. Correct --soc-program or --states, or go "
            "without with --ignore socs."
        )
    return program
