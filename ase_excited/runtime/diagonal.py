"""Models that give one level per state and no eigenvectors, served as a diagonal Hamiltonian.

Their whole NAC is then the residual coupling, so overlaps follow as exp(d · ΔR).
"""

from collections.abc import Callable

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.properties import MIN_GAP
from ase_excited.runtime.hamiltonian import Hamiltonian, Matrices

HESSIAN_GAP = 0.5  # eV; above it the Hessian says nothing about the coupling, which is then zero
HESSIAN_STEP = 1e-3  # Å


class Diagonal(Matrices):
    """The diagonal of `outputs(positions)`, with NACs by one of these routes.

    virtual       the gap times the NAC is the slope of the element off the diagonal
    hessian       from the curvature of the gap; its sign is arbitrary
    direct        the outputs' `residual` is the gap times the NAC
    virtual/raw, direct/raw    the same, for the NAC itself
    """

    def __init__(
        self,
        hamiltonian: Hamiltonian,
        outputs: Callable[[Array], Matrices],
        positions: Array,
        route: str,
    ) -> None:
        self._hamiltonian, self._outputs, self._positions = hamiltonian, outputs, positions
        self._route, self._own = route, outputs(positions)
        self._identity = np.eye(len(hamiltonian.basis))
        self.potential = self._own.potential * self._identity
        self.dipoles, self.soc_vectors = self._own.dipoles, self._own.soc_vectors  # type: ignore[method-assign]

    def pullback(self, cotangents: Array) -> Array:
        cotangents = cotangents * self._identity
        rows = np.zeros((*cotangents.shape[:3], *self._positions.shape[1:]))
        if (needed := cotangents.any((0, 1, 3, 4))).any():
            rows[:, :, needed] = self._own.pullback(cotangents[:, :, needed])
        return rows

    def residual(self) -> Array:
        first, second = self._hamiltonian.basis.pairs
        gaps = self.potential[..., second, second] - self.potential[..., first, first]
        if not len(first):
            return np.zeros((*gaps.shape, *self._positions.shape[1:]), np.float32)
        if self._route == "hessian":
            couplings = self._from_hessian(gaps)
        elif self._route.startswith("virtual"):
            elements = self._identity[first, :, None] * self._identity[second, None]
            couplings = self._own.pullback(np.tile(elements, (*gaps.shape[:2], 1, 1, 1)))
        else:
            couplings = self._own.residual()
        if not self._route.endswith("/raw"):
            floored = np.copysign(np.maximum(np.abs(gaps), MIN_GAP), gaps)
            couplings = couplings / floored[..., None, None]
        return couplings.astype(np.float32)

    def _from_hessian(self, gaps: Array) -> Array:
        """h = √λ u, for the largest eigenpair of ΔE ∇²ΔE / 4 (Westermayr et al. 2020)."""
        first, second = self._hamiltonian.basis.pairs
        shape, size = self._positions.shape[1:], self._positions[0].size
        couplings, near = np.zeros((*gaps.shape, size)), np.abs(gaps) < HESSIAN_GAP
        differences = (self._identity[second] - self._identity[first])[:, None] * self._identity
        shifts = HESSIAN_STEP * np.eye(size).reshape(size, *shape)
        for frame in near.any((1, 2)).nonzero()[0]:
            pairs = near[frame].any(0)
            displaced = self._positions[frame] + np.concatenate([shifts, -shifts])
            slopes = [
                self._outputs(displaced[part]).pullback(
                    np.tile(differences[pairs], (part.stop - part.start, gaps.shape[1], 1, 1, 1))
                )
                for part in self._hamiltonian.chunks(displaced)
            ]
            ahead, behind = np.concatenate(slopes).reshape(2, size, gaps.shape[1], -1, size)
            hessians = np.moveaxis(ahead - behind, 0, 2) / (2 * HESSIAN_STEP)
            weights = np.where(near[frame], gaps[frame], 0)[:, pairs, None, None] / 8
            values, vectors = np.linalg.eigh(np.nan_to_num(weights * (hessians + hessians.mT)))
            couplings[frame][:, pairs] = np.sqrt(values[..., -1:].clip(0)) * vectors[..., -1]
        return couplings.reshape(*gaps.shape, *shape)
