"""SchNet and PaiNN from schnetpack, with the same outputs as the default network.

They see atoms and their neighbours only, so one network serves any molecule or cell.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.neighbours import edges
from ase_excited.core.states import States
from ase_excited.models.stack import Picks, Stack, constant, readout_mask
from ase_excited.models.vector_heads import RESIDUAL_UNIT, molecular_pairs, unpacking

MAX_NUMBER = 118


class Layout(NamedTuple):
    """`heads` are the vector-valued ones; `cutoff` is in Å; `towers` is 1, or one per state.

    An `intensive` matrix is a weighted mean over the atoms, not their sum.
    """

    basis: States
    heads: tuple[str, ...]
    family: str
    features: int
    blocks: int
    radial_functions: int
    cutoff: float
    towers: int
    intensive: bool = False


class Trunk(NamedTuple):
    potential: Tensor
    members: list[dict[str, Tensor]]
    shifts: list[Tensor]


def import_schnetpack() -> Any:
    import warnings

    try:
        with warnings.catch_warnings(action="ignore"):
            import schnetpack
    except ModuleNotFoundError:
        raise InputError("SchNet and PaiNN need schnetpack, and so Python 3.12 or later.") from None
    return schnetpack


def representation_inputs(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """The `edges` under schnetpack's names, with the vectors made to depend on the shifts."""
    shifts, centres, others = inputs["shifts"].flatten(0, 1), inputs["centres"], inputs["others"]
    return {
        "_atomic_numbers": inputs["numbers"].flatten(),
        "_Rij": inputs["vectors"] + (shifts[others] - shifts[centres]),
        "_idx_i": centres,
        "_idx_j": others,
    }


class Member(nn.Module):
    """From `edges` to the outputs of `Stack`, by name and without the member axis."""

    readout_mask: Tensor
    unpack: Tensor
    unit: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        spk, width, basis = import_schnetpack(), layout.features, layout.basis
        backbone = {"schnet": spk.representation.SchNet, "painn": spk.representation.PaiNN}
        self.towers = nn.ModuleList(
            backbone[layout.family](
                width,
                layout.blocks,
                spk.nn.GaussianRBF(layout.radial_functions, layout.cutoff),
                spk.nn.CosineCutoff(layout.cutoff),
                nuclear_embedding=nn.Embedding(MAX_NUMBER + 1, width),
            )
            for _ in range(layout.towers)
        )
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in self.towers)
        self.attention = nn.ModuleList(
            nn.Linear(width, width, bias=False) for _ in self.towers if layout.intensive
        )
        pairs, width = np.nonzero(np.triu(basis.same_spin)), width * layout.towers
        self.readout = nn.Linear(width, len(pairs[0]), bias=False)
        self.readout.weight.data *= 0.1
        constant(self, "readout_mask", readout_mask(width, pairs, layout.towers).T)
        unpack = unpacking(pairs, len(basis), 1)
        # Many levels would make this matrix huge, and with one multiplicity an index does.
        constant(self, "unpack", unpack.argmax(0) if layout.intensive else unpack)
        if layout.intensive:
            self.register_buffer("unit", torch.tensor(1.0))
        self.heads = nn.ModuleDict({name: _VectorHead(name, layout) for name in layout.heads})
        self.bond_filter = None
        if layout.heads and layout.family == "schnet":
            self.bond_filter = nn.Linear(layout.radial_functions, layout.features)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        graph, present = representation_inputs(inputs), (inputs["numbers"] > 0)[:, :, None].float()
        seen = [tower(dict(graph)) for tower in self.towers]

        def through(layers: nn.ModuleList) -> Tensor:
            pairs = zip(layers, seen, strict=True)
            return torch.cat([layer(one["scalar_representation"]) for layer, one in pairs], 1)

        hidden = nn.functional.silu(through(self.hidden))
        per_atom = hidden.reshape(*present.shape[:2], hidden.shape[1])
        weight = self.readout.weight * self.readout_mask
        if self.attention:
            # Each feature chooses its atoms, so that a long chain does not dilute a lone pair.
            scores = through(self.attention).reshape(per_atom.shape) + 1e4 * (present - 1)
            packed = (per_atom * scores.softmax(1)).sum(1) @ weight.T * self.unit
            return {"potential": packed.index_select(1, self.unpack)}
        outputs = {"potential": (per_atom * present).sum(1) @ weight.T @ self.unpack}
        if self.heads:
            vectors = self._vector_features(seen[0])
            outputs |= {name: head(hidden, vectors, present) for name, head in self.heads.items()}
        return outputs

    def _vector_features(self, seen: dict[str, Tensor]) -> Tensor:
        """(atoms, 3, features): PaiNN's own or, for SchNet, weighted sums of bond directions."""
        if self.bond_filter is None:
            return seen["vector_representation"]
        tower: Any = self.towers[0]
        scalars, lengths = seen["scalar_representation"], seen["_Rij"].norm(dim=1)
        filters = self.bond_filter(tower.radial_basis(lengths)) * scalars[seen["_idx_j"]]
        directions = seen["_Rij"] * (tower.cutoff_fn(lengths) / lengths)[:, None]
        messages = directions[:, :, None] * filters[:, None]
        return import_schnetpack().nn.scatter_add(messages, seen["_idx_i"], scalars.shape[0])


class _VectorHead(nn.Module):
    """Gated sums of each atom's vector features; of their cross products for the axial SOCs."""

    unpack: Tensor
    unit: Tensor

    def __init__(self, name: str, layout: Layout) -> None:
        super().__init__()
        self.per_atom, self.axial, width = name == "residual", name == "socs", layout.features
        pairs = layout.basis.pairs if self.per_atom else molecular_pairs(layout.basis, self.axial)
        self.mixing = nn.Linear(width, width * (1 + self.axial), bias=False)
        self.gate = nn.Linear(width * layout.towers, width)
        self.readout = nn.Linear(width, len(pairs[0]), bias=False)
        constant(self, "unpack", unpacking(pairs, len(layout.basis), -1 if self.axial else 1))
        self.register_buffer("unit", torch.tensor(RESIDUAL_UNIT))

    def forward(self, hidden: Tensor, vectors: Tensor, present: Tensor) -> Tensor:
        vectors = self.mixing(vectors)
        if self.axial:
            one, other = vectors.chunk(2, 2)
            vectors = one.roll(-1, 1) * other.roll(1, 1) - one.roll(1, 1) * other.roll(-1, 1)
        own = self.readout(vectors * self.gate(hidden)[:, None]) * self.unit
        own = own.reshape(*present.shape[:2], *own.shape[1:]) * present[..., None]
        if self.per_atom:
            return own.permute(0, 3, 2, 1)
        return (own.sum(1) @ self.unpack).transpose(1, 2)


class AtomisticNetwork(Stack):
    """One `Member` holds the parameters of all, and is called with each one's slice."""

    def __init__(self, layout: Layout, n_members: int, seed: int = 0) -> None:
        super().__init__()
        self.layout, self.n_members = layout, n_members
        self.basis, self.vector_heads = layout.basis, layout.heads
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.member, *others = (Member(layout) for _ in range(n_members))
        for name, parameter in self.member.named_parameters():
            parameter.data = torch.stack(
                [m.get_parameter(name) for m in (self.member, *others)]
            ).data
        self.matrices = {
            name
            for name, parameter in self.named_parameters()
            if parameter.dim() == 3 and "embedding" not in name and "readout" not in name
        }

    def inputs(self, numbers: Array, positions: Array, cells: Array | None) -> dict[str, Array]:
        return edges(numbers, positions, cells, self.layout.cutoff)

    @torch.enable_grad()
    def forward(self, inputs: dict[str, Tensor], coarse: bool = False) -> Trunk:
        slices = {name: parameter.unbind() for name, parameter in self.member.named_parameters()}
        shifts = [inputs["shifts"].clone().requires_grad_() for _ in range(self.n_members)]
        members = [
            torch.func.functional_call(
                self.member, {name: own[k] for name, own in slices.items()}, inputs | {"shifts": s}
            )
            for k, s in enumerate(shifts)
        ]
        return Trunk(torch.stack([member["potential"] for member in members]), members, shifts)

    def pullback(self, trunk: Trunk, cotangents: Tensor) -> Tensor:
        rows = [
            torch.autograd.grad(
                trunk.potential, trunk.shifts, row, True, create_graph=torch.is_grad_enabled()
            )
            for row in cotangents.unbind(2)
        ]
        return torch.stack([torch.stack(row) for row in rows], 2).mT

    def head(self, name: str, trunk: Trunk) -> Tensor:
        return torch.stack([member[name] for member in trunk.members])

    def described(self) -> dict[str, Any]:
        return self.layout._asdict() | {"basis": self.basis.counts, "members": self.n_members}

    def blank(self, picks: Picks) -> Stack:
        return AtomisticNetwork(self.layout, len(picks))
