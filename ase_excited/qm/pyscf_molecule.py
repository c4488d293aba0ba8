"""PySCF's molecule, for each method that runs on PySCF."""

import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError


def molecule(numbers: Array, positions: Array, charge: int, basis: str) -> Any:
    """Silent, without symmetry, of the lowest spin, and with spherical basis functions."""
    from pyscf import gto

    atoms = list(zip(numbers.tolist(), positions.tolist(), strict=True))
    spin = int(numbers.sum() - charge) % 2
    return gto.M(atom=atoms, basis=basis, charge=charge, spin=spin, verbose=0)


def count_functions(numbers: Array, charge: int, basis: str) -> int:
    """The size of the basis; refuses a missing PySCF, and a basis that lacks an element."""
    if find_spec("pyscf") is None:
        raise InputError("PySCF is not installed: install it with `pip install pyscf`.")
    from pyscf import gto

    try:
        with warnings.catch_warnings(action="ignore"):
            built = molecule(
                numbers, np.arange(len(numbers)).repeat(3).reshape(-1, 3), charge, basis
            )
            needs_core = [
                s for s in set(built.elements) if gto.mole.bse_predefined_ecp(basis, s)[1]
            ]
    except (gto.basis.BasisNotFoundError, KeyError, OSError):
        raise InputError(
            f"PySCF has no basis {basis} for these elements: choose another."
        ) from None
    if needs_core:
        raise InputError(
            f"{basis} needs a core potential for {', '.join(needs_core)}, and none is applied: "
            "choose an all-electron basis."
        )
    return int(built.nao)


def require_functional(name: str) -> None:
    from pyscf.dft import libxc

    try:
        libxc.parse_xc(name)
    except (KeyError, ValueError):
        raise InputError(f"PySCF has no functional {name}: choose another.") from None
