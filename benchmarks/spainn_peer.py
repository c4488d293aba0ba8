"""SPaiNN 1.0.0 at its tutorial's size, as the peer of the other benchmarks.

It needs Python 3.12 with schnetpack, and the path of a checkout of CompPhotoChem/SPaiNN.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
from ase.units import Bohr

FEATURES, BLOCKS, RADIAL_FUNCTIONS, CUTOFF_BOHR = 50, 6, 20, 10.0


def import_spainn(checkout):
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # its model files are pickles
    warnings.filterwarnings("ignore", message=".*TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    sys.path.insert(0, str(Path(checkout) / "src"))
    import spainn
    import torch

    torch.set_num_threads(1)
    return spainn


def peer_properties(n_states):
    """Dipoles crash its calculator with two states, so it is spared them there."""
    return ["energy", "forces", "smooth_nacs"] + ["dipoles"] * (n_states > 2)


def build_model(checkout, n_states, properties):
    spainn = import_spainn(checkout)
    import schnetpack as spk

    n_pairs = n_states * (n_states - 1) // 2
    heads = [spainn.Atomwise(FEATURES, n_states, n_layers=3), spainn.Forces()]
    if "smooth_nacs" in properties:
        heads.append(spainn.Nacs(FEATURES, n_pairs, nac_key="smooth_nacs", use_vector_repr=True))
    if "dipoles" in properties:
        heads.append(spainn.Dipoles(FEATURES, n_pairs + n_states, use_vector_repr=True))
    painn = spk.representation.PaiNN(
        n_atom_basis=FEATURES,
        n_interactions=BLOCKS,
        radial_basis=spk.nn.GaussianRBF(RADIAL_FUNCTIONS, CUTOFF_BOHR),
        cutoff_fn=spk.nn.CosineCutoff(CUTOFF_BOHR),
    )
    return spk.model.NeuralNetworkPotential(painn, [spk.atomistic.PairwiseDistances()], heads)


def save_members(checkout, n_states, folder, n_members=4):
    """Untrained members, which cost as much to call as trained ones."""
    import torch

    paths = [str(Path(folder) / f"spainn-{n_states}-{k}.pt") for k in range(n_members)]
    for path in paths:
        torch.save(build_model(checkout, n_states, peer_properties(n_states)), path)
    return paths


def committee_call(checkout, numbers, n_states, paths, properties=None):
    """A function of positions, (N, 3) in Å, that makes one `SPaiNNulator.calculate` call."""
    calculator = import_spainn(checkout).SPaiNNulator(
        atom_types=np.array(numbers),
        modelpath=paths,
        cutoff=CUTOFF_BOHR,
        properties=properties or peer_properties(n_states),
        n_states={"n_singlets": n_states, "n_triplets": 0},
        nac_key="smooth_nacs",
    )
    return lambda positions: calculator.calculate(positions / Bohr)
