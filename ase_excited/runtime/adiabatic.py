"""From a Hamiltonian's quasi-diabatic matrices to each member's adiabatic properties."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.properties import signed_gaps
from ase_excited.core.provider import Memory, Request
from ase_excited.core.spin import socs_from_vectors
from ase_excited.core.states import States
from ase_excited.runtime.overlaps import basis_overlaps, following

if TYPE_CHECKING:
    from ase_excited.runtime.hamiltonian import Hamiltonian, Matrices


def solve(
    hamiltonian: Hamiltonian, positions: Array, request: Request, previous: Memory | None
) -> tuple[dict[str, Array], Memory]:
    """The results, as in `Answer`, and the memory."""
    wanted, states, basis = request.quantities, hamiltonian.states, hamiltonian.basis
    matrices = hamiltonian.at(positions)
    energies, vectors = _eigenstates(matrices.potential, states, basis)
    if previous is None:
        # LAPACK's signs can differ between machines. Fixed irrational weights avoid ties.
        sides = vectors @ _tie_breakers(len(basis))
    else:
        sides = np.vecdot(vectors, previous["vectors"])
    vectors *= np.copysign(1.0, sides)[..., None]

    results = {"energies": energies}
    memory = {"vectors": vectors}
    with_nacs = ("nacs" in wanted or "scaled_nacs" in wanted) and bool(len(states.pairs[0]))
    residual = None
    if hamiltonian.has_residual:
        if with_nacs or "overlaps" in wanted:
            residual = matrices.residual()
        shape = (*energies.shape[:2], len(basis.pairs[0]), *positions.shape[1:])
        if hamiltonian.free_signs:
            # The last known residual lends its signs, also across calls that computed none.
            known = np.zeros(shape, np.float32) if previous is None else previous["signs"]
            residual = None if residual is None else following(residual, known)
            memory["signs"] = known if residual is None else residual
        memory["residual"] = np.full(shape, np.nan, np.float32) if residual is None else residual
        memory["positions"] = positions.copy()
    if with_nacs or "gradients" in wanted:
        gradients, couplings = _derivatives(
            matrices, vectors, states, request, with_nacs, positions[0].size
        )
        if "gradients" in wanted:
            results["gradients"] = gradients
    if "nacs" in wanted or "scaled_nacs" in wanted:
        scaled = np.zeros((*energies.shape, len(states), *positions.shape[1:]))
        if with_nacs:
            first, second = states.pairs
            if residual is not None:
                gaps = signed_gaps(energies)[:, :, first, second, None, None]
                couplings = couplings + gaps * _rotate_residual(residual, vectors, states, basis)
            scaled[:, :, first, second] = scaled[:, :, second, first] = couplings
        results["scaled_nacs"] = scaled
    if "dipoles" in wanted:
        results["dipoles"] = _rotate(matrices.dipoles(), vectors)
    if "socs" in wanted:
        results["socs"] = socs_from_vectors(states, _rotate(matrices.soc_vectors(), vectors))
    if "overlaps" in wanted and previous is not None:
        carried = previous["vectors"]
        if residual is not None:
            carried = carried @ basis_overlaps(hamiltonian, previous, memory)
        results["overlaps"] = carried @ vectors.mT
    return results, memory


@cache
def _tie_breakers(size: int) -> Array:
    return np.sqrt(np.arange(size) + np.pi)


def _eigenstates(potential: Array, states: States, basis: States) -> tuple[Array, Array]:
    """Energies (F, M, S) and eigenvectors as rows, (F, M, S, K); NaN where `potential` is."""
    if not np.isfinite(potential).all():
        broken = ~np.isfinite(potential).all((2, 3))
        potential = np.where(broken[..., None, None], 0, potential)
        energies, vectors = _eigenstates(potential, states, basis)
        energies[broken] = vectors[broken] = np.nan
        return energies, vectors
    energies = np.empty((*potential.shape[:2], len(states)))
    vectors = np.zeros((*energies.shape, len(basis)))
    for multiplicity, served in states.blocks.items():
        block, count = basis.blocks[multiplicity], served.stop - served.start
        values, columns = np.linalg.eigh(potential[:, :, block, block])
        energies[:, :, served] = values[..., :count]
        vectors[:, :, served, block] = columns[..., :count].mT
    return energies, vectors


def _derivatives(
    matrices: Matrices,
    vectors: Array,
    states: States,
    request: Request,
    with_nacs: bool,
    n_coordinates: int,
) -> tuple[Array, Array]:
    """(Uᵀ ∇V U)_ii for the wanted states and (Uᵀ ∇V U)_ij for the pairs, (F, M, rows, N, 3)."""
    many_rows = with_nacs and len(states.pairs[0]) > n_coordinates
    if many_rows and (slopes := matrices.jacobian()) is not None:
        slopes, each = _rotate(slopes, vectors), np.arange(len(states))
        return _wanted_states(slopes[:, :, each, each], request), slopes[:, :, *states.pairs]
    bras = kets = own = _wanted_states(vectors, request)
    if with_nacs:
        bras, kets = (np.concatenate([own, vectors.take(side, 2)], 2) for side in states.pairs)
    rows = matrices.pullback(bras[..., :, None] * kets[..., None, :]).astype(float, copy=False)
    return rows[:, :, : own.shape[2]], rows[:, :, own.shape[2] :]


def _wanted_states(values: Array, request: Request) -> Array:
    """Of (F, M, S, ...), the rows of the states whose gradients are requested."""
    if "gradients" not in request.quantities:
        return values[:, :, :0]
    if request.gradients is None:
        return values
    if request.gradients.ndim == 1:
        return values.take(request.gradients, 2)
    return values[np.arange(len(values))[:, None], :, request.gradients].swapaxes(1, 2)


def _rotate(matrix: Array, vectors: Array) -> Array:
    """Uᵀ C U for a matrix of arrays: (F, M, K, K, ...) to (F, M, S, S, ...)."""
    half = vectors[:, :, None] @ matrix.reshape(*matrix.shape[:4], -1)
    rotated = vectors @ half.reshape(*half.shape[:3], -1)
    return rotated.reshape(*rotated.shape[:3], -1, *matrix.shape[4:])


def _rotate_residual(residual: Array, vectors: Array, states: States, basis: States) -> Array:
    """(Uᵀ A U)_ij for the pairs of states, (F, M, pairs, N, 3)."""
    upper = np.zeros((*residual.shape[:2], len(basis), len(basis), *residual.shape[3:]))
    upper[:, :, *basis.pairs] = residual
    rotated, (first, second) = _rotate(upper, vectors), states.pairs
    return rotated[:, :, first, second] - rotated[:, :, second, first]
