"""A vibronic coupling model, from SHARC's `LVC.template`, as a Hamiltonian."""

from copy import copy
from pathlib import Path

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.spin import socs_from_program, vectors_from_socs, wigner_eckart_misfit
from ase_excited.core.states import States
from ase_excited.io.lvc_template import Template, Term, read_template
from ase_excited.runtime.hamiltonian import Hamiltonian, Matrices
from ase_excited.runtime.members import ALWAYS_SERVED

MAX_SOC_MISFIT = 0.02  # leaves room for couplings that were printed to 0.01/cm
FRAME_TOLERANCE = 1e-4  # Å


def open_template(path: str | Path) -> "Vibronic":
    """The model in a template. It answers for the molecule in any position and orientation."""
    return Vibronic(read_template(Path(path)), Path(path))


class Vibronic(Hamiltonian):
    """V = ½ sum_k ω_k Q_k² plus a polynomial in the normal coordinates Q.

    Each geometry is first moved and turned onto the reference (the Eckart frame), and vectors
    are turned back.
    """

    def __init__(self, template: Template, path: Path) -> None:
        states, self.modes = template.states, template.modes
        optional = {"dipoles": template.dipoles is not None, "socs": bool(template.socs)}
        super().__init__(
            states=states,
            basis=states,
            numbers=self.modes.numbers,
            charge=template.charge,
            quantities=ALWAYS_SERVED | {name for name, given in optional.items() if given},
            about={
                "kind": "vibronic coupling model",
                "template": path.name,
                "geometry": self.modes.positions.tolist(),
            },
        )
        self.aligns = True
        self.weights = self.modes.masses / self.modes.masses.sum()
        self.centre = self.weights @ self.modes.positions
        self.reference = self.modes.positions - self.centre
        well: dict[Term, Array] = {
            (k, k): w / 2 * np.eye(len(states)) for k, w in enumerate(self.modes.frequencies)
        }
        terms = well | {term: well.get(term, 0) + v for term, v in template.potential.items()}
        self.potential = _Polynomial(terms, len(self.modes.frequencies))
        if template.socs:
            vectors = _soc_vectors(states, np.array(list(template.socs.values())), path)
            self.socs = _Polynomial(
                dict(zip(template.socs, vectors, strict=True)), len(self.modes.frequencies)
            )
        if template.dipoles is not None:
            first = states.first_sublevels
            self.dipoles = template.dipoles.transpose(1, 2, 0)[np.ix_(first, first)]

    def at(self, positions: Array) -> "_VibronicMatrices":
        return _VibronicMatrices(self, positions)

    def in_fixed_frame(self) -> "Vibronic":
        """The model without alignment, as SHARC runs it by default.

        It is right only for geometries that `lie_in_frame`. There the energies are the same, but
        the gradients lack the torque that alignment removes, so the molecule stays in the frame.
        """
        fixed = copy(self)
        fixed.aligns = False
        return fixed

    def lie_in_frame(self, positions: Array) -> bool:
        """Whether alignment leaves all of `positions`, (F, N, 3), where they are."""
        centred = positions - (self.weights @ positions)[:, None]
        aligned = centred @ best_rotations(centred, self.reference, self.weights) + self.centre
        return bool(np.abs(aligned - positions).max() < FRAME_TOLERANCE)


def best_rotations(centred: Array, reference: Array, weights: Array) -> Array:
    """The proper rotations (F, 3, 3) that bring `centred @ rotation` onto `reference`, (N, 3)."""
    covariance = centred.mT @ (weights[:, None] * reference)
    # The bias settles the turn about the axis of a linear molecule.
    left, _, right = np.linalg.svd(covariance + 1e-12 * np.eye(3))
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]
    return left @ right


class _Polynomial:
    """Terms of up to second order in Q, with arrays as coefficients."""

    def __init__(self, terms: dict[Term, Array], n_modes: int) -> None:
        # Index n_modes stands for the factor 1.
        self._first, self._second = np.array([(*t, n_modes, n_modes)[:2] for t in terms]).T
        coefficients = np.array(list(terms.values()))
        self._shape = coefficients.shape[1:]
        self._coefficients = coefficients.reshape(len(terms), -1)

    def __call__(self, coordinates: Array) -> Array:
        """The value, (F, 1, ...), at `coordinates`, (F, modes + 1), which end in 1."""
        products = coordinates[:, self._first] * coordinates[:, self._second]
        return (products @ self._coefficients).reshape(-1, 1, *self._shape)

    def pullback(self, coordinates: Array, cotangents: Array) -> Array:
        """d/dQ, (F, R, modes), of the value's product with `cotangents`, (F, R, size)."""
        weights = cotangents @ self._coefficients.T
        slopes = np.zeros((*weights.shape[:2], coordinates.shape[1]))
        for one, other in ((self._first, self._second), (self._second, self._first)):
            np.add.at(slopes.T, one, (weights * coordinates[:, None, other]).T)
        return slopes[..., :-1]

    def jacobian(self, coordinates: Array) -> Array:
        """d/dQ of the value, (F, modes, size)."""
        own = np.eye(coordinates.shape[1])[:-1]
        of_terms = own[:, self._first] * coordinates[:, None, self._second]
        of_terms += own[:, self._second] * coordinates[:, None, self._first]
        return of_terms @ self._coefficients


class _VibronicMatrices(Matrices):
    def __init__(self, model: Vibronic, positions: Array) -> None:
        self._model = model
        if model.aligns:
            self._centres = model.weights @ positions
            centred = positions - self._centres[:, None]
            self._rotations = best_rotations(centred, model.reference, model.weights)
            self._aligned = centred @ self._rotations
        else:
            self._centres, self._rotations = model.centre[None], np.eye(3)[None]
            self._aligned = positions - model.centre
        displacements = (self._aligned - model.reference).reshape(len(positions), -1)
        self._coordinates = np.ones((len(positions), displacements.shape[1] + 1))
        self._coordinates[:, :-1] = displacements @ model.modes.projection.T
        self.potential = model.potential(self._coordinates)

    def pullback(self, cotangents: Array) -> Array:
        flat = cotangents.reshape(len(cotangents), cotangents.shape[2], -1)
        return self._by_position(self._model.potential.pullback(self._coordinates, flat))[:, None]

    def jacobian(self) -> Array:
        slopes = self._model.potential.jacobian(self._coordinates)
        n_frames, n_modes, _ = slopes.shape
        of_modes = self._by_position(np.tile(np.eye(n_modes), (n_frames, 1, 1)))
        slopes = slopes.mT @ of_modes.reshape(n_frames, n_modes, -1)
        return slopes.reshape(*self.potential.shape, -1, 3)

    def _by_position(self, slopes: Array) -> Array:
        """From d/dQ, (F, R, modes), to d/dR, (F, R, N, 3)."""
        slopes = (slopes @ self._model.modes.projection).reshape(*slopes.shape[:2], -1, 3)
        if self._model.aligns:
            slopes = self._through_alignment(slopes) @ self._rotations.mT[:, None]
        return slopes

    def _through_alignment(self, slopes: Array) -> Array:
        """Add the slope of the frame itself, which cancels the net force and torque."""
        weights = self._model.weights[:, None]
        weighted = weights * self._model.reference
        mixed = self._aligned.mT @ weighted
        inertia = np.trace(mixed, axis1=1, axis2=2)[:, None, None] * np.eye(3) - mixed
        torques = np.cross(self._aligned[:, None], slopes).sum(2)
        turns = torques @ np.linalg.pinv(inertia, 1e-9, hermitian=True)
        forces = slopes.sum(2, keepdims=True)
        return slopes - np.cross(turns[:, :, None], weighted) - weights * forces

    def dipoles(self) -> Array:
        model = self._model
        charge = (model.charge or 0) * np.eye(len(model.states))[..., None]
        own = self._turned_back(model.dipoles - charge * model.centre)
        dipoles = own + charge * self._centres[:, None, None, None]
        return np.broadcast_to(dipoles, (*self.potential.shape, 3))

    def soc_vectors(self) -> Array:
        return self._turned_back(self._model.socs(self._coordinates))

    def _turned_back(self, vectors: Array) -> Array:
        return vectors @ self._rotations.mT[:, None, None]


def _soc_vectors(states: States, socs: Array, path: Path) -> Array:
    """Vectors (T, S, S, 3) from matrices (T, n, n) over true M_S or over Cartesian triplets."""
    misfits = []
    for candidate in (socs, socs_from_program(states, socs, "columbus")):
        misfits.append(wigner_eckart_misfit(states, candidate))
        if misfits[-1] <= MAX_SOC_MISFIT:
            vectors = vectors_from_socs(states, candidate)
            if np.abs(vectors + vectors.swapaxes(1, 2)).max() <= MAX_SOC_MISFIT * vectors.max():
                return (vectors - vectors.swapaxes(1, 2)) / 2
            raise InputError(f"The SOC matrix of {path} is not Hermitian: give both triangles.")
    raise InputError(
        f"The SOCs of {path} fit neither sublevels of true M_S (misfit {misfits[0]:.0%}) nor real "
        f"Cartesian triplets ({misfits[1]:.0%}): check their order, or remove the SOC sections."
    )
