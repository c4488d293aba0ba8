"""The phase-less loss: adiabatic properties of a network against labels of arbitrary signs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ase_excited.core.levels import Orbitals
from ase_excited.core.signs import best_signs
from ase_excited.core.states import States
from ase_excited.models.stack import Stack
from ase_excited.training.matching import matched
from ase_excited.training.targets import WINDOW_MARGIN, Targets, packed_pairs

SMOOTHING = 1e-3  # eV; eigenvectors of levels closer than this get a damped derivative
ROUNDING = 1e-3  # weighted errors below this count as squares


class _Eigh(torch.autograd.Function):
    """`eigh` whose derivative stays finite at a degeneracy."""

    @staticmethod
    def forward(context: Any, matrix: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = torch.linalg.eigh(matrix)
        context.save_for_backward(values, vectors)
        return values, vectors

    @staticmethod
    def backward(context: Any, of_values: Tensor, of_vectors: Tensor) -> Tensor:
        values, vectors = context.saved_tensors
        gaps = values[..., None, :] - values[..., :, None]
        inner = (vectors.mT @ of_vectors) * gaps / (gaps**2 + SMOOTHING**2)
        return vectors @ (inner + torch.diag_embed(of_values)) @ vectors.mT


def _eigenstates(potential: Tensor, states: States, basis: States) -> tuple[Tensor, Tensor]:
    """Energies (M, F, S), and eigenvectors as rows, (M, F, S, K)."""
    energies, vectors = [], []
    for multiplicity, served in states.blocks.items():
        block, count = basis.blocks[multiplicity], served.stop - served.start
        values, columns = _Eigh.apply(potential[..., block, block])
        energies.append(values[..., :count])
        padding = (block.start, len(basis) - block.stop)
        vectors.append(torch.nn.functional.pad(columns[..., :count].mT, padding))
    return torch.cat(energies, 2), torch.cat(vectors, 2)


def adiabatic(
    network: Stack, targets: Targets, wanted: set[str], diagonalise: bool, coarse: bool = False
) -> dict[str, Tensor]:
    """Each member's properties, (M, F, rows, components), with the rows of `Targets`.

    Unless it is to `diagonalise`, the energies are the diagonal of the network's matrix.
    """
    states, basis = targets.states, network.basis
    trunk = network.trunk(network.inputs(targets.numbers, targets.positions, targets.cells), coarse)
    potential = trunk.potential.unflatten(2, (len(basis),) * 2) + torch.diag(targets.levels)
    if diagonalise:
        energies, vectors = _eigenstates(potential, states, basis)
    else:
        energies = potential.diagonal(0, 2, 3)
        vectors = torch.diag_embed(torch.ones_like(energies))

    def products(quantity: str) -> Tensor:
        first, second = (
            torch.as_tensor(side, device=vectors.device) for side in packed_pairs(states, quantity)
        )
        return (
            vectors.index_select(2, first)[..., None]
            * vectors.index_select(2, second)[..., None, :]
        )

    results = {"energies": energies[..., None]}
    cotangents = {name: products(name) for name in ("gradients", "scaled_nacs") if name in wanted}
    if cotangents:
        rows = network.pullback(trunk, torch.cat(list(cotangents.values()), 2).flatten(3))
        counts = [value.shape[2] for value in cotangents.values()]
        results |= zip(cotangents, rows.flatten(3).split(counts, 2), strict=True)
    if "scaled_nacs" in wanted and "residual" in network.vector_heads:
        first, second = states.pairs
        turns = cotangents["scaled_nacs"] - cotangents["scaled_nacs"].mT
        residual = turns[..., basis.pairs[0], basis.pairs[1]] @ network.head(
            "residual", trunk
        ).flatten(3)
        gaps = energies[..., second] - energies[..., first]
        results["scaled_nacs"] = results["scaled_nacs"] + gaps[..., None] * residual
    if "dipoles" in wanted:
        results["dipoles"] = products("dipoles").flatten(3) @ network.head("dipoles", trunk)
    if wanted & {"socs", "soc_norms"}:
        results["socs"] = products("socs").flatten(3) @ network.head("socs", trunk)
        results["soc_norms"] = results["socs"].norm(dim=3, keepdim=True)
    return results


def phaseless_errors(
    predicted: dict[str, Tensor], targets: Targets, weights: dict[str, float]
) -> dict[str, Tensor]:
    """Prediction minus label, (M, F, rows, components), and zero where no label is known.

    Each frame's labels take the state signs that fit best; the quantities in one of the
    `targets.sign_sets` share theirs.
    """
    states, labels = targets.states, {name: v.flatten(2) for name, v in targets.labels.items()}
    for sign_set in targets.sign_sets:
        names = [name for name in sign_set if name in labels]
        agreement = np.zeros((*predicted["energies"].shape[:2], len(states), len(states)))
        for name in names:
            products = (predicted[name].detach() * labels[name]).mean(3) * weights[name] ** 2
            agreement[:, :, *packed_pairs(states, name)] += products.cpu().numpy()
        signs = best_signs(agreement)
        for name in names:
            first, second = packed_pairs(states, name)
            flips = labels[name].new_tensor(signs[..., first] * signs[..., second])
            labels[name] = labels[name] * flips[..., None]
    errors = {name: (predicted[name] - labels[name]) * targets.known[name] for name in labels}
    if isinstance(states, Orbitals) and states.window is not None:
        bound = labels["energies"] == states.window - WINDOW_MARGIN
        errors["energies"] = torch.where(bound, errors["energies"].relu(), errors["energies"])
    return errors


def member_losses(
    network: Stack,
    targets: Targets,
    weights: dict[str, float],
    diagonalise: bool,
    coarse: bool = False,
) -> Tensor:
    """Per member, (M,), the weighted mean length of the error of each number or vector.

    A length rather than a square keeps a few wild frames from steering the fit.
    """
    if "scaled_nacs" in targets.labels:
        # NACs double the cost of a frame, so frames without them go separately.
        has_nacs = targets.known["scaled_nacs"].any(1)[:, 0].cpu().numpy()
        if not has_nacs.all():
            first, second = (
                member_losses(network, targets.batch(part), weights, diagonalise, coarse)
                * part.mean()
                for part in (has_nacs, ~has_nacs)
            )
            return first + second
    predicted = adiabatic(network, targets, set(targets.labels), diagonalise, coarse)
    if diagonalise and "gradients" in targets.labels:
        predicted = matched(predicted, targets, weights)
    losses = []
    for name, errors in phaseless_errors(predicted, targets, weights).items():
        squares = (errors * weights[name]).square()
        if squares.shape[3] > 1:
            squares = squares.unflatten(3, (3, -1)).mean(3)
        losses.append((squares + ROUNDING**2).sqrt().mean((1, 2, 3)) * targets.emphasis[name])
    return torch.stack(losses).sum(0)
