"""Asking any provider about ASE atoms."""

from collections.abc import Iterable, Sequence

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.prediction import Prediction
from ase_excited.core.provider import Batch, Provider, Request


def make_request(
    provider: Provider, properties: Iterable[str] | None, states: Iterable[int | str] | None
) -> Request:
    """A request from names as users give them. By default all that one geometry can have."""
    if properties is None:
        quantities = provider.quantities - {"overlaps"}
    else:
        quantities = frozenset([properties] if isinstance(properties, str) else properties)
    gradients: Array | None = None
    if states is not None:
        listed = [states] if isinstance(states, int | np.integer | str) else states
        gradients = np.unique([provider.states.index(state) for state in listed])
        if not len(gradients):
            raise InputError("No states were given: name some, or leave `states` out for all.")
    return Request(quantities, gradients)


def listed_frames(atoms: Atoms | Sequence[Atoms]) -> list[Atoms]:
    frames = [atoms] if isinstance(atoms, Atoms) else list(atoms)
    if not frames or not all(isinstance(frame, Atoms) for frame in frames):
        raise InputError("Give an ase.Atoms object, or a list of one or more.")
    return frames


def require_answered(prediction: Prediction) -> None:
    """Raise for the first frame that failed."""
    if prediction.failures:
        frame = min(prediction.failures)
        which = f"Frame {frame}" if len(prediction.mean.energies) > 1 else "The geometry"
        raise InputError(f"{which} cannot be used: {prediction.failures[frame]}.")


def predict(
    provider: Provider,
    atoms: Atoms | Sequence[Atoms],
    properties: Iterable[str] | None = None,
    states: Iterable[int | str] | None = None,
) -> Prediction:
    """See `Committee.predict`."""
    frames, request = listed_frames(atoms), make_request(provider, properties, states)
    prediction, _ = provider.evaluate(Batch.from_atoms(frames), request)
    require_answered(prediction)
    return prediction[0] if isinstance(atoms, Atoms) else prediction
