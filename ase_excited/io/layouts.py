"""The shapes in which other programs store labels, brought to ours."""

from math import prod
from pathlib import Path

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.raw import ReadOptions, pair_matrix

Named = tuple[str, Array]  # the file's key, and its values with a leading frame axis


def infer_states(path: Path, energies: Array, options: ReadOptions) -> States:
    """The user's states, or else singlets, unless the order of the energies denies that."""
    energies = energies.real.reshape(len(energies), -1)
    if options.states is not None and sum(options.states) >= energies.shape[1]:
        return States(options.states)
    falls = ((steps := np.diff(energies)) < 0).sum(0, where=np.isfinite(steps))
    if falls.max(initial=0) > max(1, len(energies) / 4) or (falls == len(energies)).any():
        raise InputError(
            f"{path}: state {falls.argmax() + 1} lies below state {falls.argmax()} in "
            f"{falls.max()} of {len(energies)} frames, so there seem to be several "
            "multiplicities. Give the numbers of singlets, doublets and triplets, as in "
            "--states 2 0 2."
        )
    return States([energies.shape[1]])


def arrange(
    path: Path, labels: dict[str, Named], states: States, n_atoms: int, options: ReadOptions
) -> dict[str, Array]:
    """`labels` with the axes of `Raw.arrays`. Those that hold nothing but zeros are left out."""
    size, n_pairs = len(states), len(states.pairs[0])
    labels = {
        name: (key, values.astype(complex) if name == "socs" else values.real.astype(float))
        for name, (key, values) in labels.items()
        if name == "energies" or np.nan_to_num(values).any()
    }
    shapes = _Shapes(path, states, n_atoms)
    arrays = {"energies": shapes.pick(labels["energies"], (size,))[1]}
    order = options.axis_order
    if "gradients" in labels:
        order = shapes.order(labels["gradients"], size) or order
        order = order or _balanced_order(labels["gradients"][1], size, n_atoms)
    if not order and labels["energies"][1].shape[1:] == (1, size):
        order = "atoms-first"  # SPaiNN and X-MACE, which store energies in this shape
    if "gradients" in labels:
        arrays["gradients"] = shapes.vectors(labels["gradients"], size, order)
    if "nacs" in labels:
        full = (size, size, n_atoms, 3)
        if _plain(labels["nacs"][1].shape[1:]) == _plain(full):
            pairs = shapes.pick(labels["nacs"], full)[1][:, *states.pairs]
        else:
            pairs = shapes.vectors(labels["nacs"], n_pairs, order, full)
        arrays["nacs"] = pair_matrix(pairs, states.pairs, states, -1)
    if "dipoles" in labels:
        first, second = np.nonzero(np.triu(states.same_spin))
        form, values = shapes.pick(labels["dipoles"], (size, size, 3), (len(first), 3))
        arrays["dipoles"] = pair_matrix(values, (first, second), states, 1) if form else values
    if "socs" in labels:
        arrays["socs"] = _socs(shapes, labels["socs"], states.n_sublevels)
    for name in labels.keys() & {"soc_norms", "overlaps"}:
        arrays[name] = shapes.pick(labels[name], (size, size))[1]
    return arrays


def _plain(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


class _Shapes:
    def __init__(self, path: Path, states: States, n_atoms: int) -> None:
        self.path, self.states, self.n_atoms = path, states, n_atoms

    def pick(self, named: Named, *shapes: tuple[int, ...]) -> tuple[int, Array]:
        """Which of `shapes` a label has, apart from axes of length 1, and the label in it."""
        key, values = named
        for index, shape in enumerate(shapes):
            if _plain(values.shape[1:]) in (_plain(shape), (prod(shape),)):
                return index, values.reshape(len(values), *shape)
        raise InputError(
            f"{self.path}: {key} has the shape {values.shape[1:]} in each frame, but the states "
            f"{self.states} and {self.n_atoms} atoms need "
            f"{' or '.join(map(str, dict.fromkeys(shapes)))}. Correct it, or give the states "
            "with --states, or leave the label out with --ignore."
        )

    def order(self, named: Named, count: int) -> str | None:
        """The order of axes of `count` vectors per atom, if the shape tells it."""
        shape = _plain(named[1].shape[1:])
        if count == 1 or self.n_atoms == 1:
            return "states-first"
        if shape == (self.n_atoms, 3 * count):
            return "atoms-first"
        if count != self.n_atoms and len(shape) == 3:
            return "states-first" if shape[0] == count else "atoms-first"
        return None

    def vectors(
        self, named: Named, count: int, order: str | None, *others: tuple[int, ...]
    ) -> Array:
        """(F, count, N, 3), from either order of the axes."""
        own, swapped = (count, self.n_atoms, 3), (self.n_atoms, count, 3)
        self.pick(named, own, swapped, (self.n_atoms, 3 * count), *others)
        key, values = named
        order = self.order(named, count) or order
        if order is None:
            raise InputError(
                f"{self.path}: the shape {values.shape[1:]} of {key} does not tell whether states "
                "or atoms come first. Give --axis-order states-first or atoms-first."
            )
        if values[0].size != prod(own):
            self.pick(named, own, swapped)
        if order == "states-first":
            return values.reshape(-1, *own)
        return np.ascontiguousarray(values.reshape(-1, *swapped).swapaxes(1, 2))


def _balanced_order(gradients: Array, size: int, n_atoms: int) -> str | None:
    """The order of axes in which each state's forces sum to zero over the atoms."""
    if gradients[0].size != size * n_atoms * 3:
        return None
    sample = np.nan_to_num(gradients[:1000])
    own = np.abs(sample.reshape(-1, size, n_atoms, 3).sum(2)).mean()
    swapped = np.abs(sample.reshape(-1, n_atoms, size, 3).sum(1)).mean()
    if min(own, swapped) < 0.1 * max(own, swapped):
        return "states-first" if own < swapped else "atoms-first"
    return None


def _socs(shapes: _Shapes, named: Named, n: int) -> Array:
    """From the whole matrix, or from SchNarc's upper triangle of real and imaginary parts."""
    form, values = shapes.pick(named, (n, n), (n * (n - 1) // 2, 2))
    if form == 0:
        return values * (1 - np.eye(n))
    matrix = np.zeros((len(values), n, n), complex)
    matrix[:, *np.triu_indices(n, 1)] = values @ [1, 1j]
    return matrix + matrix.conj().mT
