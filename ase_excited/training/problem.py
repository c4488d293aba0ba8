"""What a network is to be fitted to: the labels as tensors, and what follows from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.levels import Orbitals
from ase_excited.core.states import States
from ase_excited.data.phases import sign_sets
from ase_excited.models.network import Network
from ase_excited.models.stack import Stack
from ase_excited.models.storage import build_network
from ase_excited.models.symmetry import Element, automorphisms, choose_generators, closure
from ase_excited.training.coverage import element_range, molecule_range
from ase_excited.training.material import Material
from ase_excited.training.settings import Settings
from ase_excited.training.targets import Targets, make_targets, packed_labels

SPARE_SPACING = 2.0  # eV between the spare states at the start
HEADS = {"scaled_nacs": "residual", "dipoles": "dipoles", "socs": "socs", "soc_norms": "socs"}
LEVEL_GAIN = 4.0  # a network's unit for levels, relative to their mean deviation
SMALL_MOLECULE = 12  # atoms
ATOMS_PER_BATCH = 96  # for SchNet and PaiNN
MOLECULES_PER_BATCH = 32  # for levels, where a frame has no forces to teach with


@dataclass(eq=False)
class Problem:
    """
    layout      what `build_network` needs, but for the members and their signs
    arrays      those of the model file; its "levels" are those of the targets plus `offset`
    orders      the bond graph's symmetries; `generators` span the averaged part of them
    sizes       the root mean square of the dipole and SOC labels; for "member", a unit
    weights     those of the loss, per unit of each quantity
    """

    settings: Settings
    layout: dict[str, Any]
    arrays: dict[str, Array]
    offset: float
    orders: Array
    generators: list[Element]
    train: Targets
    val: Targets
    sizes: dict[str, float]
    weights: dict[str, float]

    @property
    def basis(self) -> States:
        return States(self.layout["basis"])

    @property
    def has_eigenvectors(self) -> bool:
        return self.settings.head == "hamiltonian"

    @property
    def batch_size(self) -> int:
        if self.settings.batch_size or self.generators:
            return self.settings.batch_size or 48
        if self.layout["intensive"]:
            return MOLECULES_PER_BATCH
        return max(1, round(ATOMS_PER_BATCH / np.count_nonzero(self.train.numbers, 1).mean()))

    @property
    def learning_rate(self) -> float:
        usual = 0.03 if self.generators else 0.01
        return self.settings.learning_rate or usual / (5 if self.settings.start_from else 1)

    def new_network(
        self, signed: list[tuple[Element, ...]], seed: list[int], **layout: Any
    ) -> Stack:
        """Untrained members, one per entry of `signed` generators."""
        members = {
            "generators": [[g._asdict() for g in one] for one in signed],
            "members": len(signed),
        }
        number = int(np.random.SeedSequence(seed).generate_state(1)[0])
        network = build_network(self.layout | members | layout, self.arrays, number)
        if isinstance(network, Network):
            sample = self.train.positions[:: len(self.train) // 2000 + 1]
            if self.needs_augmentation:
                few, orders = sample[:: len(sample) // 100 + 1], self.orders
                sample = np.concatenate([few[:, o] for o in orders[:: len(orders) // 100 + 1]])
            network.descriptors.standardise(torch.tensor(sample), network.group)
        return self.sized(network)

    def sized(self, network: Stack) -> Stack:
        """`network`, with the outputs of its heads scaled to their labels."""
        for name, buffer in network.named_buffers():
            for head, size in self.sizes.items():
                if name.endswith(f"{head}.unit"):
                    buffer.fill_(size)
        return network

    @cached_property
    def with_couplings(self) -> "Problem":
        """Only the frames whose couplings are known, if there are enough: these reveal signs."""
        parts = []
        for targets, fewest in ((self.train, 100), (self.val, 1)):
            coupled = np.zeros(len(targets), bool)
            for name in targets.labels.keys() & HEADS.keys():
                coupled |= targets.known[name].any(1)[:, 0].numpy()
            if coupled.sum() < fewest:
                return self
            parts.append(replace(targets.batch(coupled), emphasis=dict.fromkeys(self.weights, 1.0)))
        return replace(self, train=parts[0], val=parts[1])

    @cached_property
    def needs_augmentation(self) -> bool:
        """Whether the bond graph has symmetries that the final group leaves out."""
        return bool(self.generators) and 2 * len(self.orders) > len(closure(self.generators))


def prepare(material: Material, settings: Settings) -> Problem:
    train, val, states = material.train, material.val, material.states
    # Mixing with spare states would spoil a lone state's sum over the atoms.
    intensive = isinstance(states, Orbitals)
    extensive = material.backbone != "descriptors" and len(states) == 1 and not intensive
    n_spare = 0 if extensive or settings.head != "hamiltonian" else settings.spare_states
    layout: dict[str, Any] = {
        "family": material.backbone,
        "numbers": train[0].numbers.tolist(),
        "basis": [count and count + n_spare for count in states.counts],
        "towers": len(states) if settings.head == "single_state" else 1,
        "intensive": intensive,
    }
    layout |= settings.model_dump(
        include={"widths", "features", "blocks", "radial_functions", "cutoff"}
    )
    generators: list[Element] = []
    if material.bonds is not None:
        numbers, bonds = train[0].numbers, material.bonds
        orders = automorphisms(numbers, bonds)
        arrays = molecule_range(train[0], bonds, orders)
        generators = choose_generators(numbers, orders, settings.max_symmetries)
        offset = float(np.nanmean(train[0].labels.energies))
        offsets = [[offset], [offset]]
    else:
        arrays, orders, offset = element_range(train, layout["cutoff"]), np.empty(0), 0.0
        per_atom = arrays["element_energies"]
        val = [data for data in val if data.numbers.max() < len(per_atom)]
        offsets = [[per_atom[data.numbers].sum() for data in part] for part in (train, val)]

    wanted = settings.weights.model_dump() | {"soc_norms": settings.weights.socs}
    if not (generators or intensive):
        # The noise of a sum over many atoms would drown what the gradients teach.
        wanted["energies"] *= min(1, SMALL_MOLECULE / max(len(d.numbers) for d in train)) ** 2
    packed = {name: rows for name, rows in packed_labels(train, offsets[0]).items() if wanted[name]}
    if material.charge is None and "dipoles" in packed:
        raise InputError(
            "The data has dipoles but does not state the total charge, which they depend on: "
            "give it with --charge."
        )
    packed_val = {name: v for name, v in packed_labels(val, offsets[1]).items() if name in packed}
    heads = dict.fromkeys(HEADS[name] for name in packed if name in HEADS)
    layout["heads"] = [h for h in heads if h != "residual" or settings.head == "hamiltonian"]
    sizes = {
        HEADS[name]: float(np.sqrt(np.nanmean(packed[name] ** 2))) or 1.0
        for name in ("dipoles", "soc_norms", "socs")
        if name in packed
    }
    levels = _levels(np.nanmean(packed["energies"][..., 0], 0), states, States(layout["basis"]))
    if not (generators or intensive):
        levels -= levels.min()  # the lowest state's energy is all in its atoms
    if intensive:
        scatter = np.nanmean(np.abs(packed["energies"][..., 0] - levels[: len(states)]))
        sizes["member"] = LEVEL_GAIN * float(scatter) or 1.0
    sets = max(map(sign_sets, train), key=len)
    return Problem(
        settings,
        layout,
        arrays,
        offset,
        orders,
        generators,
        make_targets(train, packed, levels, sets),
        make_targets(val, packed_val, levels, sets),
        sizes,
        {name: wanted[name] / sizes.get(HEADS.get(name, ""), 1.0) for name in packed},
    )


def _levels(means: Array, states: States, basis: States) -> Array:
    """The starting energies of the basis states: the states' means, then the spare ones."""
    levels = []
    for multiplicity, block in states.blocks.items():
        n_spare = basis.counts[multiplicity - 1] - len(means[block])
        levels += [*means[block], *(means[block].max() + SPARE_SPACING * np.arange(1, n_spare + 1))]
    return np.array(levels)
