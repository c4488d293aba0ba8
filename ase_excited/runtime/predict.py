"""Asking any provider about ASE atoms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Batch, Provider, Request

NUMBERS_PER_PART = 100_000  # in the NACs of one member
FEWEST_PER_PART = 128  # frames, so that a reference method keeps its workers busy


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


def in_parts(provider: Provider, batch: Batch, request: Request) -> Iterator[Prediction]:
    """The answers for successive runs of frames, so that working memory does not grow."""
    size = NUMBERS_PER_PART // max(1, batch.positions[0].size * len(provider.states) ** 2)
    size = max(size, FEWEST_PER_PART)
    for start in range(0, len(batch.positions), size):
        frames = slice(start, start + size)
        info = batch.info and batch.info[frames]
        part = replace(batch, positions=batch.positions[frames], info=info)
        yield provider.evaluate(part, request)[0]


def _joined(parts: Iterator[Prediction], n_frames: int) -> Prediction:
    """Each part is copied to its place as it comes, so that no result is held twice."""
    first = next(parts)
    if len(first.mean.energies) == n_frames:
        return first

    def groups(prediction: Prediction) -> list[dict[str, Array]]:
        fields = filter(None, (prediction.mean, prediction.std, prediction.stacked))
        return [prediction.spread, *(properties.arrays() for properties in fields)]

    spread, *fields = whole = [
        {name: np.empty((n_frames, *v.shape[1:]), v.dtype) for name, v in group.items()}
        for group in groups(first)
    ]
    mean, *others = (Properties(first.mean.states, **group) for group in fields)
    std, stacked = others or (None, None)
    joined, start = Prediction(mean, std, stacked, spread), 0
    for part in chain([first], parts):
        for target, group in zip(whole, groups(part), strict=True):
            for name, values in group.items():
                target[name][start : start + len(values)] = values
        joined.doubts |= {start + frame: why for frame, why in part.doubts.items()}
        joined.failures |= {start + frame: why for frame, why in part.failures.items()}
        start += len(part.mean.energies)
    return joined


def predict(
    provider: Provider,
    atoms: Atoms | Sequence[Atoms],
    properties: Iterable[str] | None = None,
    states: Iterable[int | str] | None = None,
) -> Prediction:
    """See `Committee.predict`."""
    frames, request = listed_frames(atoms), make_request(provider, properties, states)
    batch = Batch.from_atoms(frames)
    if len(frames) <= FEWEST_PER_PART:
        prediction, _ = provider.evaluate(batch, request)
    else:
        prediction = _joined(in_parts(provider, batch, request), len(frames))
    require_answered(prediction)
    return prediction[0] if isinstance(atoms, Atoms) else prediction
