"""Screening beside plain schnetpack, a spectrum from a cold start, and memory for all of QM9.

    python benchmarks/levels_speed.py FOLDER [screening] [spectrum] [memory]

FOLDER needs the files of levels_qm9.py. Times are CPU times, on one thread.
"""

import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from levels_data import bent_water, qm9

from ase_excited import load
from ase_excited.runtime.model_file import read_model_file

MODEL = "qm9_hamiltonian.aex"


def plain_schnetpack(path: Path):
    """The model's first member as a NeuralNetworkPotential, fed by schnetpack's converter."""
    import schnetpack as spk
    import torch

    from ase_excited.models.storage import restore_network

    torch.set_num_threads(1)
    stored = read_model_file(path)
    member = restore_network(stored.description, stored.arrays, stored.weights).member
    for parameter in member.parameters():
        parameter.data = parameter.data[0]
    offsets = torch.diag(torch.tensor(stored.arrays["levels"]))

    class Head(torch.nn.Module):
        model_outputs = ("levels",)

        def forward(self, inputs):
            scalars, owner = inputs["scalar_representation"], inputs["_idx_m"]
            weights, count = member.attention[0](scalars).double().exp(), len(inputs["_n_atoms"])
            values = torch.nn.functional.silu(member.hidden[0](scalars)) * weights
            pooled = spk.nn.scatter_add(values, owner, count) / spk.nn.scatter_add(
                weights, owner, count
            )
            matrices = (member.readout(pooled.float()) * member.unit)[:, member.unpack]
            return inputs | {
                "levels": torch.linalg.eigvalsh(matrices.view(-1, *offsets.shape) + offsets)
            }

    model = spk.model.NeuralNetworkPotential(
        member.towers[0], [spk.atomistic.PairwiseDistances()], [Head()]
    )

    @torch.inference_mode()
    def screen(molecules, neighbours, size):
        search = getattr(spk.transform, neighbours)(stored.description["cutoff"])
        convert = spk.interfaces.AtomsConverter(search)
        batches = (molecules[k : k + size] for k in range(0, len(molecules), size))
        return np.concatenate([model(convert(batch))["levels"] for batch in batches])

    return screen


def rate(function, molecules, *more):
    function(molecules[:20], *more)
    began = time.process_time()
    function(molecules, *more)
    return len(molecules) / (time.process_time() - began)


def screening(folder: Path) -> None:
    molecules = list(islice(qm9(), 0, 60_000, 100))
    model, peer = load(folder / MODEL), plain_schnetpack(folder / MODEL)
    own = model.screen(molecules[:20]).mean.levels
    np.testing.assert_allclose(own, peer(molecules[:20], "TorchNeighborList", 10)[:, :2], atol=1e-3)
    print(f"ase_excited: {rate(model.screen, molecules):.0f} molecules/s")
    for neighbours in (f"{kind}NeighborList" for kind in ("ASE", "MatScipy", "Torch", "Vesin")):
        for size in (10, 100):
            found = rate(peer, molecules, neighbours, size)
            print(f"schnetpack, {neighbours}, batches of {size}: {found:.0f} molecules/s")


def command(*words) -> tuple[float, float]:
    """CPU seconds and peak gigabytes."""
    arguments = [sys.executable, "-m", "ase_excited", *map(str, words)]
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def spectrum(_: Path) -> None:
    with TemporaryDirectory() as folder:
        bent_water(104.5).write(geometry := Path(folder, "water.xyz"))
        words = ["spectrum", "photoemission", "water", geometry, "-o", Path(folder, "out.csv")]
        for flags in ([], ["--no-plot"]):
            seconds = np.median([command(*words, *flags)[0] for _ in range(5)])
            print(f"spectrum {' '.join(flags)}: {seconds:.2f} s")


def memory(folder: Path) -> None:
    """Memory does not grow with the steps, so a few stand for a whole fit."""
    with TemporaryDirectory() as scratch:
        model, data = Path(scratch, "model.aex"), folder / "qm9.xyz"
        fit = ["--members", 1, "--steps", 20]
        print("train: {:.0f} s, {:.2f} GB".format(*command("train", data, "-o", model, *fit)))
        table = Path(scratch, "table.csv")
        print("screen: {:.0f} s, {:.2f} GB".format(*command("predict", model, data, "-o", table)))


if __name__ == "__main__":
    # The commands come first, as a child's peak memory starts from its parent's.
    for part in (memory, spectrum, screening):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(Path(sys.argv[1]))
