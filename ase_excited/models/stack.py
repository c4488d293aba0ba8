"""What training, storing and serving need of a network, whatever its backbone."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ase_excited.core.arrays import Array
from ase_excited.core.states import States

Picks = Sequence[tuple["Stack", int]]


def constant(module: nn.Module, name: str, values: Array | Sequence[int]) -> None:
    """Register an array that follows from the architecture, and so is not stored."""
    array = np.asarray(values)
    dtype = torch.long if array.dtype.kind == "i" else torch.float32
    module.register_buffer(name, torch.tensor(array, dtype=dtype), persistent=False)


class Stack(nn.Module, ABC):
    """M members. The first axis of every parameter runs over them.

    Calling it with its `inputs` gives a *trunk*, whose `potential` is (M, F, K²), in eV, without
    the offset. `matrices` names the parameters that are hidden layers.
    """

    basis: States
    n_members: int
    vector_heads: tuple[str, ...]
    matrices: set[str]

    @abstractmethod
    def inputs(self, numbers: Array, positions: Array, cells: Array | None) -> dict[str, Array]:
        """For `numbers` (F, N), which may end in zeros, at `positions` (F, N, 3), in Å."""

    @abstractmethod
    def pullback(self, trunk: Any, cotangents: Tensor) -> Tensor:
        """sum_ab cotangents_ab dV_ab/dR: (M, F, R, K²) to (M, F, R, 3, N), in eV/Å."""

    @abstractmethod
    def head(self, name: str, trunk: Any) -> Tensor:
        """ "residual", (M, F, pairs, 3, N), or "dipoles" or "socs", (M, F, K², 3)."""

    @abstractmethod
    def described(self) -> dict[str, Any]:
        """The architecture, as JSON values."""

    @abstractmethod
    def blank(self, picks: Picks) -> "Stack":
        """An untrained network with the architecture of these members."""

    def trunk(self, inputs: dict[Any, Any], coarse: bool = False) -> Any:
        """With `coarse` the layers may work in bfloat16."""
        device = next(self.parameters()).device
        return self({name: torch.tensor(v, device=device) for name, v in inputs.items()}, coarse)

    def arrays(self) -> dict[str, Array]:
        return {name: value.cpu().numpy() for name, value in self.state_dict().items()}


def gathered(picks: Picks) -> Stack:
    """One network of members, each given as (network, index), that differ in signs and weights."""
    first = picks[0][0]
    weights = {
        name: torch.stack([network.get_parameter(name)[k] for network, k in picks])
        for name, _ in first.named_parameters()
    }
    whole = first.blank(picks)
    whole.load_state_dict(first.state_dict() | weights)
    return whole


def towers(sizes: tuple[int, int], count: int) -> Array:
    """A mask that cuts a layer into `count` networks, which share nothing."""
    rows, columns = (np.arange(size) * count // size for size in sizes)
    return (rows[:, None] == columns).astype(float)


def readout_mask(width: int, pairs: tuple[Array, ...], count: int) -> Array:
    """For the last layer: each level reads its own tower, and a coupling reads all."""
    own = towers((width, count), count)[:, pairs[0] % count]
    return np.where(pairs[0] == pairs[1], own, 1)
