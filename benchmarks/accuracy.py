"""Test errors of a default committee and of SPaiNN, each trained on one core for the same time.

    python benchmarks/accuracy.py DATA.npz [--spainn CHECKOUT] [--seconds 720] [--settings YAML]

Ours is the whole `train` call for four members: the search for signs, tracing and calibration
included. SPaiNN is one model of its tutorial's size with its own losses, in batches of 8, with
AdamW at 2e-3 and cosine decay; only its training steps are timed.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import spainn_peer
import yaml
from ase.units import Bohr, Hartree

from ase_excited import evaluate, read_dataset, train
from ase_excited.data.splits import with_splits

SMALL_GAP = 0.5  # eV


def ours(data, seconds, keep, settings):
    with tempfile.TemporaryDirectory() as folder:
        path = keep or Path(folder) / "model.aex"
        began = time.process_time()
        # Like the peer's, our time limit counts CPU time, so a busy machine changes nothing.
        with mock.patch("time.monotonic", time.process_time):
            model = train(data, path, minutes=seconds / 60, workers=1, progress=False, **settings)
        spent = time.process_time() - began
    summary = evaluate(model, data, "test").summary
    report("ase_excited", spent, {name: e["mae"] for name, e in summary["errors"].items()})
    print(f"  {summary['trusted']:.1%} of {summary['frames']} test frames trusted")
    for name, errors in summary["errors"].items():
        if errors["covered_by_95_interval"] is not None:
            print(
                f"  {name}: {errors['covered_by_95_interval']:.1%} in the 95% interval; "
                f"{errors['wild_frames_untrusted']} of {errors['wild_frames']} wild frames flagged"
            )
    if data.labels.scaled_nacs is not None:
        report_direction(model, data)


def report_direction(model, data):
    """The cosine between predicted and true couplings of the lowest pair, near an intersection."""
    test = data.part("test")
    near = test.select(test.labels.energies[:, 1] - test.labels.energies[:, 0] < SMALL_GAP)
    if len(near):
        found = model.predict([near[k].atoms for k in range(len(near))], ["nacs"]).mean
        one, other = (x.scaled_nacs[:, 0, 1].reshape(len(near), -1) for x in (found, near.labels))
        lengths = np.linalg.norm(one, axis=1) * np.linalg.norm(other, axis=1)
        cosines = np.abs(np.vecdot(one, other)) / np.where(lengths, lengths, np.inf)
        print(
            f"  coupling below {SMALL_GAP} eV, {len(near)} frames: median cosine "
            f"{np.median(cosines):.3f}, mean {cosines.mean():.3f}, least {cosines.min():.3f}"
        )


def peer_batch(data, frames, mean_energies):
    """SPaiNN's inputs and labels, in hartree and bohr."""
    import torch

    positions, labels = data.positions[frames] / Bohr, data.labels[frames]
    n_frames, n_atoms, _ = positions.shape
    distances = np.linalg.norm(positions[:, :, None] - positions[:, None], axis=3)
    frame, i, j = np.nonzero((distances > 0) & (distances < spainn_peer.CUTOFF_BOHR))
    inputs = {
        "_atomic_numbers": torch.tensor(np.tile(data.numbers, n_frames)).long(),
        "_positions": torch.tensor(positions.reshape(-1, 3)).float(),
        "_n_atoms": torch.full((n_frames,), n_atoms),
        "_idx_m": torch.arange(n_frames).repeat_interleave(n_atoms),
        "_idx_i": torch.tensor(frame * n_atoms + i),
        "_idx_j": torch.tensor(frame * n_atoms + j),
        "_offsets": torch.zeros(len(i), 3),
    }
    per_atom = {"forces": -labels.gradients}
    if labels.scaled_nacs is not None:
        per_atom["smooth_nacs"] = labels.scaled_nacs[:, *data.states.pairs]
    targets = {"energy": (labels.energies - mean_energies) / Hartree} | {
        name: values.swapaxes(1, 2).reshape(n_frames * n_atoms, -1, 3) * Bohr / Hartree
        for name, values in per_atom.items()
    }
    return inputs, {name: torch.tensor(values).float() for name, values in targets.items()}


def peer(data, seconds, checkout):
    import torch

    spainn = spainn_peer.import_spainn(checkout)
    torch.manual_seed(0)
    random, n_atoms = np.random.default_rng(0), len(data.numbers)
    training, test = data.part("train"), data.part("test")
    mean_energies = training.labels.energies.mean(0)
    losses = {"energy": torch.nn.MSELoss(), "forces": torch.nn.MSELoss()}
    if data.labels.scaled_nacs is not None:
        losses["smooth_nacs"] = spainn.PhaseLossAtomisticMSE(atoms=n_atoms)
    model = spainn_peer.build_model(checkout, len(data.states), losses).train()
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    began = time.process_time()
    while (done := (time.process_time() - began) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 1e-3 * (1 + math.cos(math.pi * done))
        inputs, targets = peer_batch(
            training, random.choice(len(training), 8, False), mean_energies
        )
        outputs = model(inputs)
        optimiser.zero_grad()
        sum(loss(outputs[name], targets[name]) for name, loss in losses.items()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
    spent = time.process_time() - began

    inputs, targets = peer_batch(test, slice(None), mean_energies)
    outputs = {name: value.detach() for name, value in model.eval()(inputs).items()}
    errors = {
        "energies": (outputs["energy"] - targets["energy"]).abs().mean() * Hartree,
        "gradients": (outputs["forces"] - targets["forces"]).abs().mean() * Hartree / Bohr,
    }
    if "smooth_nacs" in losses:
        # It may choose a sign per pair and frame, which is more freedom than ours gets.
        loss = spainn.PhaseLossAtomisticMAE(atoms=n_atoms)
        errors["scaled_nacs"] = (
            loss(outputs["smooth_nacs"], targets["smooth_nacs"]) * Hartree / Bohr
        )
    return spent, errors


def report(label, spent, errors):
    sizes = ", ".join(f"{name} {1000 * float(error):.4g}" for name, error in errors.items())
    print(f"{label:12} {spent:4.0f} CPU s   test MAE times 1000: {sizes}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--spainn", type=Path, help="a checkout; without it only ours is trained")
    parser.add_argument("--seconds", type=float, default=720)
    parser.add_argument("--keep", type=Path, help="where to leave our model")
    parser.add_argument("--settings", type=yaml.safe_load, default={}, help="ours, as YAML")
    parser.add_argument("--peer-only", action="store_true")
    arguments = parser.parse_args()
    dataset = with_splits(read_dataset(arguments.data))
    if not arguments.peer_only:
        ours(dataset, arguments.seconds, arguments.keep, arguments.settings)
    if arguments.spainn:
        report("SPaiNN", *peer(dataset, arguments.seconds, arguments.spainn))
