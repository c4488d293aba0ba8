"""States in the wrong order are paired with the labels of their own character."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from trained import labelled
from vibronic import molecule, write_template

from ase_excited import load
from ase_excited.core.properties import Properties
from ase_excited.core.spin import socs_from_vectors, vectors_from_socs
from ase_excited.training.loss import phaseless_errors
from ase_excited.training.matching import matched
from ase_excited.training.targets import make_targets, packed_labels


def errors(data, order, gap):
    """Of an exact model whose states are in another `order`, at levels `gap` apart."""
    states, labels = data.states, data.labels
    labels.energies[:] = gap * np.arange(len(states))
    pairs = np.s_[:, np.array(order)[:, None], order]
    model = Properties(
        states,
        labels.energies,
        gradients=labels.gradients[:, order],
        scaled_nacs=labels.scaled_nacs[pairs],
        dipoles=labels.dipoles[pairs],
        socs=socs_from_vectors(states, vectors_from_socs(states, labels.socs)[pairs]),
    )
    packed = packed_labels([replace(data, labels=model)], [0.0])
    predicted = {name: torch.tensor(v).float().flatten(2)[None] for name, v in packed.items()}
    sign_sets = [["scaled_nacs", "dipoles", "socs"]]
    targets = make_targets([data], packed_labels([data], [0.0]), np.zeros(1), sign_sets)
    weights = dict.fromkeys(packed, 1.0) | {"socs": 100.0}
    found = phaseless_errors(matched(predicted, targets, weights), targets, weights)
    return {name: float(values.abs().max()) for name, values in found.items()}


@pytest.fixture
def data(tmp_path):
    return labelled(load(write_template(tmp_path)), molecule(), 10, width=0.015)


def test_only_the_energies_pay_for_a_wrong_order(data):
    order = np.arange(len(data.states))
    for block in data.states.blocks.values():
        order[block][-2:] = order[block][:-3:-1].copy()
    found = errors(data, order, gap=0.01)
    assert found.pop("energies") == pytest.approx(0.01, abs=1e-6)
    assert max(found.values()) < 1e-6


def test_states_far_apart_keep_their_rank(data):
    found = errors(data, [1, 0, *range(2, len(data.states))], gap=2.0)
    assert found["energies"] == 0 and found["gradients"] > 0.1
