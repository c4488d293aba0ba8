"""The symmetry of each state: read off the labels, or raced where trials cannot tell."""

import numpy as np
import torch
from ase import Atoms
from trained import labelled

from ase_excited import load
from ase_excited.data.merging import merge
from ase_excited.data.phases import sign_sets
from ase_excited.training.fit import Fit
from ase_excited.training.growth import evident_signs
from ase_excited.training.material import gather
from ase_excited.training.problem import prepare
from ase_excited.training.schedule import _replace_stragglers
from ase_excited.training.settings import Settings

SO2 = Atoms("SO2", [[0, 0, 0], [0, 1.245, 0.725], [0, -1.245, 0.725]])


def so2_problem():
    data = labelled(load("so2"), SO2, 40, width=0.03)
    data.positions[0] = SO2.positions
    for name, values in data.labels.arrays().items():
        values[0] = getattr(load("so2").predict(SO2).mean, name)
    settings = Settings(backbone="descriptors", spare_states=0, widths=[8])
    return prepare(gather([data], settings), settings)


def test_so2s_states_show_their_symmetry_although_they_change_places():
    """A1, B1 and A2 singlets, and B2, B1 and A2 triplets."""
    plane, axis = evident_signs(so2_problem())
    assert plane.tolist() == [1, -1, -1, 1, -1, -1]
    assert axis.tolist() == [1, -1, 1, -1, -1, 1]


def test_members_with_the_losing_signs_restart_from_the_winners():
    problem = so2_problem()
    one, other = (
        tuple(g._replace(signs=(1, sign, 1, 1, 1, 1)) for g in problem.generators)
        for sign in (1, -1)
    )
    fits = [Fit(problem.new_network([one, other], [k]), [k], 4, "cpu") for k in range(2)]
    fits[0].train_loss, fits[1].train_loss = np.array([0.89, 0.9]), np.array([1.1, 0.92])
    before = [parameter.clone() for parameter in fits[0].network.parameters()]
    _replace_stragglers(fits)
    assert [fit.network.architecture.generators for fit in fits] == [(other, other)] * 2
    for old, new in zip(before, fits[0].optimiser.parameters.values(), strict=True):
        assert torch.equal(new[1], old[1]) and torch.equal(new[0] == 0, old[1] == 0)
        assert not (old[1].any() and torch.equal(new[0], old[1]))


def test_a_method_vouches_for_the_signs_of_its_own_labels_only(rng):
    own, foreign = (labelled(load("so2"), SO2, 100, 0.005, seed) for seed in (0, 1))
    foreign.labels.dipoles *= rng.choice([-1, 1], (100, 1, 1, 1))
    own.provenance["method"] = {"program": "openmolcas"}
    assert len(sign_sets(merge([own, foreign]))) == 2
    foreign.provenance["method"] = own.provenance["method"]
    assert len(sign_sets(merge([own, foreign]))) == 1
