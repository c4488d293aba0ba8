"""The optimiser: Muon for the hidden layers and Adam for the rest, on stacks of members.

Muon (Jordan et al. 2024) orthogonalises each matrix's update. torch's own takes single matrices
only.
"""

import torch
from torch import Tensor

from ase_excited.models.stack import Stack

MOMENTUM = 0.95
ADAM_SHARE = 0.1  # Adam's learning rate, relative to Muon's
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Push all singular values of each matrix in (M, a, b) towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Optimiser:
    """Its whole `state` is plain tensors, so a fit can be stored and resumed."""

    def __init__(self, network: Stack) -> None:
        self.parameters = dict(network.named_parameters())
        self.hidden = network.matrices
        self.state = {
            f"{moment}.{name}": torch.zeros_like(parameter)
            for name, parameter in self.parameters.items()
            for moment in (("mean",) if name in self.hidden else ("mean", "square"))
        }

    @torch.no_grad()
    def step(self, number: int, learning_rate: float, weight_decay: float, coarse: bool) -> None:
        """Apply and clear the gradients; `number` counts from 1. Members stay independent."""
        slopes = {name: p.grad for name, p in self.parameters.items() if p.grad is not None}
        squares = torch.stack([slope.square().flatten(1).sum(1) for slope in slopes.values()])
        clipping = squares.sum(0).rsqrt().clamp(max=1)
        alike: dict[torch.Size, list[str]] = {}
        for name, slope in slopes.items():
            parameter, mean = self.parameters[name], self.state[f"mean.{name}"]
            parameter.grad = None
            slope *= clipping.view(-1, *[1] * (slope.dim() - 1))
            if name in self.hidden:
                slope.lerp_(mean.lerp_(slope, 1 - MOMENTUM), MOMENTUM)
                alike.setdefault(slope.shape, []).append(name)
            else:
                square = self.state[f"square.{name}"].mul_(0.99).addcmul_(slope, slope, value=0.01)
                unbiasing = (1 - 0.99**number) ** 0.5 / (1 - 0.9**number)
                size = ADAM_SHARE * learning_rate * unbiasing
                parameter.addcdiv_(mean.lerp_(slope, 0.1), square.sqrt().add_(1e-9), value=-size)
        # Matrices of one shape go together, as small products cost mostly their overhead.
        for shape, names in alike.items():
            updates = torch.cat([slopes[name] for name in names])
            updates = _orthogonalised(updates.bfloat16() if coarse else updates).split(shape[0])
            for name, update in zip(names, updates, strict=True):
                decayed = self.parameters[name].mul_(1 - learning_rate * weight_decay)
                decayed.sub_(update, alpha=learning_rate)
