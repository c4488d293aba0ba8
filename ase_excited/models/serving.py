"""Serving a network in torch, on any device, in the place of its ONNX graphs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.models.network import Network
from ase_excited.models.stack import Stack


@contextmanager
def single_precision() -> Iterator[None]:
    """Other libraries in the process may have changed torch's default type."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def require_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise InputError(f"The device {device!r} cannot be used ({cause}): leave it out.") from None


class TorchRunner:
    """See `runtime.graphs.Runner`."""

    def __init__(self, network: Stack, device: str = "cpu") -> None:
        self.network, self.device = network.to(device), device

    @torch.no_grad()
    @single_precision()
    def run(self, name: str, values: dict[Any, Any]) -> Array:
        if name == "potential":
            values["trunk"] = self.network.trunk(values)
            result = values["trunk"].potential
        elif name == "pullback":
            cotangents = torch.tensor(values["cotangents"], device=self.device)
            result = self.network.pullback(values["trunk"], cotangents)
        elif name == "jacobian":
            result = cast(Network, self.network).jacobian(values["trunk"])
        else:
            result = self.network.head(name, values["trunk"])
        return np.array(result.detach().cpu().numpy())
