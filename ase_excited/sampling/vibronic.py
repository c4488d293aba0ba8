"""A linear vibronic coupling model from the properties at one geometry and its normal modes."""

import warnings
from collections.abc import Iterable

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError, UntrustedGeometryWarning
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Provider, stated_charge
from ase_excited.core.spin import socs_from_vectors, vectors_from_socs
from ase_excited.core.states import States
from ase_excited.io.lvc_template import Reference, Template
from ase_excited.runtime.lvc import best_rotations
from ase_excited.runtime.predict import predict
from ase_excited.sampling.modes import NormalModes
from ase_excited.sampling.wigner import ground_state_modes

SAME_GEOMETRY = 0.005  # Å, for any atom after alignment


def fit_vibronic(
    source: Provider | Dataset, start: Atoms | NormalModes, states: Iterable[int] | None = None
) -> Template:
    """The model that has the energies, gradients, NACs, dipoles and SOCs of `source` at the modes.

    A provider relaxes a `start` that has no modes yet. A data set needs modes, and a frame at
    their geometry, in any position and orientation. `states` counts the singlets, doublets, ...
    to keep. Energies start from the lowest state's.
    """
    if not isinstance(source, Dataset):
        modes = ground_state_modes(source, start)
        prediction = predict(source, modes.atoms)
        if not prediction.trusted:
            message = f"The reference geometry is untrusted: {prediction.doubts[0]}."
            warnings.warn(message, UntrustedGeometryWarning, stacklevel=2)
        labels, charge = prediction.mean, getattr(source, "charge", None)
    elif isinstance(start, NormalModes):
        modes, labels, charge = start, _labels_at(source, start.atoms), source.charge
    else:
        raise InputError("Reference data hold no normal modes: give a Molden file of frequencies.")
    kept = labels.states if states is None else States(states)
    return _linear_model(
        modes, labels, kept, stated_charge(modes.atoms) if charge is None else charge
    )


def _labels_at(data: Dataset, atoms: Atoms) -> Properties:
    """The labels of the frame that matches `atoms`, moved and turned onto them."""
    if data.cell is not None or data.numbers.tolist() != atoms.numbers.tolist():
        raise InputError(
            f"The data are for {data[0].atoms.symbols}, but the modes for the molecule "
            f"{atoms.symbols}: give both for one molecule, with its atoms in one order."
        )
    weights = atoms.get_masses() / atoms.get_masses().sum()
    centre, centres = weights @ atoms.positions, weights @ data.positions
    centred, target = data.positions - centres[:, None], atoms.positions - centre
    rotations = best_rotations(centred, target, weights)
    misfits = np.linalg.norm(centred @ rotations - target, axis=-1).max(1)
    frame = int(misfits.argmin())
    if misfits[frame] > SAME_GEOMETRY:
        raise InputError(
            f"No frame of the data is at the geometry of the modes (the nearest has an atom "
            f"{misfits[frame]:.3f} Å away): run the reference calculation at that geometry."
        )
    labels, turn = data.labels[frame], rotations[frame]
    turned = {
        name: value @ turn
        for name, value in labels.arrays().items()
        if name in ("gradients", "scaled_nacs", "dipoles")
    }
    shift = centre - centres[frame] @ turn
    if labels.dipoles is not None and np.abs(shift).max() > SAME_GEOMETRY:
        if data.charge is None:
            raise InputError("The dipoles must be moved to the modes' origin: give the charge.")
        turned["dipoles"] += data.charge * np.eye(len(data.states))[..., None] * shift
    if labels.socs is not None:
        vectors = vectors_from_socs(data.states, labels.socs) @ turn
        turned["socs"] = socs_from_vectors(data.states, vectors)
    return Properties(data.states, labels.energies, **turned)


def _linear_model(
    modes: NormalModes, labels: Properties, states: States, charge: int | None
) -> Template:
    kept = labels.states.indices_of(states)
    pairs = np.ix_(kept, kept)
    energies = _complete("energies", states, labels.energies[kept])
    slopes = np.zeros((len(states), len(states), len(modes.atoms), 3))
    if len(states.pairs[0]):
        nacs = None if labels.scaled_nacs is None else labels.scaled_nacs[pairs]
        slopes += _complete("NACs", states, nacs)
    gradients = None if labels.gradients is None else labels.gradients[kept]
    slopes[np.diag_indices(len(states))] = _complete("gradients", states, gradients)

    # SHARC counts 3N modes, of which the rigid motions come first and have no frequency.
    size, atoms = modes.atoms.positions.size, modes.atoms
    rigid = size - len(modes.energies)
    frequencies, vectors = np.zeros(size), np.zeros((size, size))
    frequencies[rigid:], vectors[rigid:] = modes.energies, modes.vectors.reshape(-1, size)
    reference = Reference(atoms.numbers, atoms.positions, atoms.get_masses(), frequencies, vectors)
    template = Template(reference, states, charge)
    template.potential[()] = np.diag(energies - energies.min())
    for mode, matrix in enumerate(np.einsum("ijax,kax->kij", slopes, modes.displacements), rigid):
        template.potential[mode,] = matrix
    if labels.dipoles is not None:
        dipoles = _complete("dipoles", states, labels.dipoles[pairs])
        template.dipoles = states.over_sublevels(dipoles.transpose(2, 0, 1))
    if labels.socs is not None:
        vectors = _complete("SOCs", states, vectors_from_socs(labels.states, labels.socs)[pairs])
        template.socs[()] = socs_from_vectors(states, vectors)
    return template


def _complete(name: str, states: States, values: Array | None) -> Array:
    """`values`, (S, ...), if none is missing."""
    if values is not None and np.isfinite(values).all():
        return values
    lacking = [s for k, s in enumerate(states) if values is None or np.isnan(values[k]).any()]
    raise InputError(
        f"The reference calculation lacks {name} of {' '.join(lacking)}: compute them, or keep "
        "fewer states."
    )
