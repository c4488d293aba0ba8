"""What is to be fitted: the data, checked and prepared, and what follows from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from ase_excited.core.arrays import Array
from ase_excited.core.bonds import BOND_STRETCH, covalent_lengths, find_bonds
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.geometry import atom_pairs, pair_distances, pair_table, screen
from ase_excited.core.states import States
from ase_excited.models.network import Architecture, Network
from ase_excited.models.symmetry import Element, automorphisms, choose_generators, closure
from ase_excited.runtime.domain import Domain, fingerprints
from ase_excited.runtime.members import atoms_reordered
from ase_excited.training.settings import Settings
from ase_excited.training.targets import Targets, make_targets, packed_labels, sign_sets

MIN_FRAMES = 10
MAX_ATOMS = 100
SPARE_SPACING = 2.0  # eV between the spare states at the start
RANGE_MARGIN = 1.05  # distances may pass those in the data by this factor
HEADS = {"scaled_nacs": "residual", "dipoles": "dipoles", "socs": "socs", "soc_norms": "socs"}


@dataclass(eq=False)
class Problem:
    """`orders` are the bond graph's symmetries; `generators` span the averaged part of them.

    `sizes` has the root mean square of the dipole and SOC labels, and `weights` those of the
    loss, per unit of each quantity.
    """

    settings: Settings
    basis: States
    offset: float
    domain: Domain
    orders: Array
    generators: list[Element]
    train: Targets
    val: Targets
    sizes: dict[str, float]
    weights: dict[str, float]

    def new_network(
        self, generators: list[tuple[Element, ...]], widths: tuple[int, ...], seed: list[int]
    ) -> Network:
        """Untrained members, one per entry of `generators`."""
        heads = tuple(dict.fromkeys(HEADS[name] for name in self.train.labels if name in HEADS))
        numbers, bonds = self.domain.numbers, self.domain.bonds
        architecture = Architecture(numbers, bonds, self.basis, tuple(generators), widths, heads)
        network = Network(architecture, int(np.random.SeedSequence(seed).generate_state(1)[0]))
        sample = self.train.positions[:: len(self.train) // 2000 + 1]
        some_orders = self.orders[:: len(self.orders) // 100 + 1]
        if self.needs_augmentation:
            sample = torch.cat([sample[:: len(sample) // 100 + 1, order] for order in some_orders])
        network.descriptors.standardise(sample, network.group)
        for name, size in self.sizes.items():
            network.heads[name].get_buffer("unit").fill_(size)
        return network

    @cached_property
    def with_couplings(self) -> "Problem":
        """Only the frames whose couplings are known, if there are enough: these reveal signs."""
        parts = []
        for targets in (self.train, self.val):
            coupled = torch.zeros(len(targets), dtype=torch.bool)
            for name in targets.labels.keys() & HEADS.keys():
                coupled |= targets.known[name].any(1)[:, 0]
            parts.append(replace(targets.batch(coupled), emphasis=dict.fromkeys(self.weights, 1.0)))
        train, val = parts
        return replace(self, train=train, val=val) if len(train) >= 100 and len(val) else self

    @cached_property
    def needs_augmentation(self) -> bool:
        """Whether the bond graph has symmetries that the final group leaves out."""
        return 2 * len(self.orders) > len(closure(self.generators))


def prepare(data: Dataset, settings: Settings) -> Problem:
    """`data` must be split. Its test frames are not looked at."""
    train, val = data.part("train"), data.part("val")
    _require_trainable(train, val)
    bonds = _commonest_bonds(train)
    unlimited = Domain(data.numbers, bonds, *(np.empty(0),) * 3)
    train, val = (_in_model_order(part, unlimited) for part in (train, val))
    orders = automorphisms(data.numbers, bonds)

    offset = float(np.nanmean(train.labels.energies))
    basis, levels = _basis(train, offset, settings.spare_states)
    wanted = settings.weights.model_dump() | {"soc_norms": settings.weights.socs}
    packed = {name: rows for name, rows in packed_labels(train, offset).items() if wanted[name]}
    if data.charge is None and "dipoles" in packed:
        raise InputError(
            "The data has dipoles but does not state the total charge, which they depend on: "
            "give it with --charge."
        )
    packed_val = {k: v for k, v in packed_labels(val, offset).items() if k in packed}
    sizes: dict[str, float] = {}
    for name in ("dipoles", "soc_norms", "socs"):
        if name in packed:
            sizes[HEADS[name]] = float(np.sqrt(np.nanmean(packed[name] ** 2))) or 1.0
    sets = sign_sets(train)
    return Problem(
        settings,
        basis,
        offset,
        _domain(train, val, bonds, orders),
        orders,
        choose_generators(data.numbers, orders, settings.max_symmetries),
        make_targets(train, packed, levels, sets),
        make_targets(val, packed_val, levels, sets),
        sizes,
        {name: wanted[name] / sizes.get(HEADS.get(name, ""), 1.0) for name in packed},
    )


def _require_trainable(train: Dataset, val: Dataset) -> None:
    if not 2 <= len(train.numbers) <= MAX_ATOMS:
        raise InputError(f"The model takes 2 to {MAX_ATOMS} atoms, not {len(train.numbers)}.")
    if len(train) < MIN_FRAMES or not len(val):
        raise InputError(
            f"There are {len(train)} training and {len(val)} validation frames, but a fit needs "
            f"at least {MIN_FRAMES} and 1: add data."
        )
    for name, part in (("training", train), ("validation", val)):
        for frame, cause in screen(part.positions)[2].items():
            raise InputError(f"In {name} frame {frame}, {cause}: remove that frame.")
        for label, energies in zip(part.states.labels, part.labels.energies.T, strict=True):
            if not np.isfinite(energies).any():
                raise InputError(
                    f"No {name} frame has an energy for {label}: keep fewer states with --states."
                )


def _commonest_bonds(data: Dataset) -> Array:
    distances = pair_distances(data.positions[:: len(data) // 5000 + 1])
    graphs = distances < BOND_STRETCH * covalent_lengths(data.numbers)
    _, kinds, counts = np.unique(graphs, axis=0, return_inverse=True, return_counts=True)
    return find_bonds(data.numbers, np.median(distances[kinds.ravel() == counts.argmax()], 0))


def _in_model_order(data: Dataset, domain: Domain) -> Dataset:
    """Map like atoms in each frame just as serving will."""
    orders, _ = domain.orders(data.numbers, pair_distances(data.positions))
    per_atom = data.labels.arrays().keys() & {"gradients", "nacs", "scaled_nacs"}
    moved = {name: atoms_reordered(getattr(data.labels, name), orders) for name in per_atom}
    positions = atoms_reordered(data.positions, orders)
    return replace(data, positions=positions, labels=replace(data.labels, **moved))


def _basis(data: Dataset, offset: float, n_spare: int) -> tuple[States, Array]:
    """The basis states and their starting energies: the states' means, then the spare ones."""
    means = np.nanmean(data.labels.energies, 0) - offset
    above = SPARE_SPACING * np.arange(1, n_spare + 1)
    levels = [
        [*means[block], *(means[block].max() + above)] for block in data.states.blocks.values()
    ]
    basis = States(count and count + n_spare for count in data.states.counts)
    return basis, np.concatenate(levels)


def _domain(train: Dataset, val: Dataset, bonds: Array, orders: Array) -> Domain:
    distances = pair_distances(train.positions)
    first, second = atom_pairs(len(train.numbers))
    images = pair_table(len(train.numbers))[orders[:, first], orders[:, second]]
    shortest, longest = distances.min(0)[images].min(0), distances.max(0)[images].max(0)
    seen = fingerprints(np.concatenate([distances, pair_distances(val.positions)]))
    return Domain(train.numbers, bonds, shortest / RANGE_MARGIN, longest * RANGE_MARGIN, seen)
