"""How a fit behaves as a job: repeatable, resumable, bounded, and clear about bad input."""

from dataclasses import replace
from importlib import import_module
from itertools import count

import numpy as np
import pytest
import torch
from trained import cone_data, fit, labelled, without
from vibronic import molecule, write_template

from ase_excited import InputError, load
from ase_excited.core.errors import TrainingError
from ase_excited.core.signs import with_signs
from ase_excited.training.checkpoint import Checkpoint
from ase_excited.training.loss import member_losses
from ase_excited.training.material import gather
from ase_excited.training.problem import prepare
from ase_excited.training.settings import Settings


class Reached(Exception):
    pass


@pytest.fixture
def weights_of(monkeypatch, tmp_path):
    """A fit up to where it would be traced, which takes longer than all the rest."""

    def stop(network, problem, history, start):
        raise Reached(network.arrays(), history)

    def run(data, name="model.aex", **settings):
        with pytest.raises(Reached) as reached:
            fit(data, tmp_path / name, **settings)
        return reached.value.args

    monkeypatch.setattr(import_module("ase_excited.training.train"), "network_file", stop)
    return run


def same(one, other):
    return all(np.array_equal(one[0][name], other[0][name]) for name in one[0])


def test_a_seed_repeats_a_fit_and_leaves_torchs_own_state_alone(weights_of):
    state, data = torch.get_rng_state(), cone_data(40)
    first, again, other = (
        weights_of(data, name, steps=10, seed=seed)
        for name, seed in zip("abc", (0, 0, 1), strict=True)
    )
    assert same(first, again) and not same(first, other)
    assert torch.equal(state, torch.get_rng_state()) and torch.get_default_dtype() == torch.float32


def test_a_killed_fit_resumes_to_the_same_weights(weights_of, monkeypatch, tmp_path):
    data, write, calls = cone_data(40), Checkpoint.write, count(1)
    unbroken = weights_of(data, "unbroken.aex", steps=30)

    def write_and_die(checkpoint, progress):
        write(checkpoint, progress)
        if next(calls) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "write", write_and_die)
    (tmp_path / "model.aex").write_text("a good model")
    with pytest.raises(KeyboardInterrupt):
        weights_of(data, steps=30)
    assert (tmp_path / "model.aex").read_text() == "a good model"
    assert same(weights_of(data, steps=30), unbroken)
    assert next(calls) == 10  # nine checkpoints in all: none was repeated


def test_two_workers_share_the_members(weights_of):
    weights, _ = weights_of(cone_data(40), steps=4, members=3, workers=2, search_share=0)
    assert len(np.unique(weights["weights.1"], axis=0)) == 3


def test_a_fit_keeps_to_its_minutes(weights_of, monkeypatch):
    ticks = count()
    monkeypatch.setattr("time.monotonic", lambda: next(ticks) * 0.2)
    weights_of(cone_data(40), minutes=1)
    assert 45 < next(ticks) * 0.2 < 55  # the rest is kept for saving


def test_a_fit_stops_early_when_validation_gets_no_better(weights_of):
    data = cone_data(40)
    for values in data.labels.arrays().values():
        values[data.split == 1] *= -1 if values.ndim > 2 else 1
    _, history = weights_of(data, steps=400, patience=1, search_share=0)
    assert history["steps"] < 200


@pytest.mark.parametrize("rate", [30, 1e12])
def test_a_diverging_fit_is_named_and_spares_the_old_model(tmp_path, rate):
    (tmp_path / "model.aex").write_text("a good model")
    with pytest.raises(TrainingError, match=r"diverged.*learning_rate"):
        fit(cone_data(40), tmp_path / "model.aex", steps=10, learning_rate=rate, weight_decay=0)
    assert (tmp_path / "model.aex").read_text() == "a good model"


def test_the_loss_is_blind_to_state_signs_but_not_to_negating_all(tmp_path, rng):
    data = labelled(load(write_template(tmp_path)), molecule(), 24)

    def loss_and_slope(labels):
        settings = Settings(widths=(8,))
        problem = prepare(gather([replace(data, labels=labels)], settings), settings)
        even = tuple(g._replace(signs=(1,) * len(problem.basis)) for g in problem.generators)
        network = problem.new_network([even], [0])
        loss = member_losses(network, problem.train, problem.weights, True).sum()
        return loss.item(), torch.autograd.grad(loss, network.weights[0])[0]

    loss, slope = loss_and_slope(data.labels)
    flipped = loss_and_slope(with_signs(data.labels, rng.choice([-1, 1], (24, 5))))
    assert flipped[0] == pytest.approx(loss, rel=1e-6)
    torch.testing.assert_close(flipped[1], slope)
    negated = replace(data.labels, scaled_nacs=-data.labels.scaled_nacs)
    assert loss_and_slope(negated)[0] != pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("sizes", "backbone"), [([3], "descriptors"), ([3, 4], "painn"), ([40], "painn")]
)
def test_the_backbone_follows_from_the_data(sizes, backbone):
    pytest.importorskip("schnetpack")
    data = without(cone_data(40), "gradients", "nacs", "scaled_nacs")
    chains = [
        replace(data, numbers=np.full(n, 6), positions=np.tile(np.arange(n)[:, None], (40, 1, 3)))
        for n in sizes
    ]
    assert gather(chains, Settings()).backbone == backbone


def spoilt(change):
    data = cone_data(40)
    change(data)
    return data


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        (cone_data(8), {}, "6 training and 1 validation frames"),
        (spoilt(lambda d: d.labels.energies[:, 1].fill(np.nan)), {}, "an energy for S1"),
        (spoilt(lambda d: d.positions[3].fill(0)), {}, "frame 3, atoms 0 and 1 coincide"),
        (cone_data(40), {"member": 2}, "member"),
        (cone_data(40), {"backbone": "mace"}, "painn"),
        (cone_data(40), {"minutes": 0}, "minutes"),
        (cone_data(40), {"device": "abacus"}, "abacus"),
        (cone_data(40), {"baseline": "ch2nh2"}, "serves S0 S1 S2"),
        (cone_data(40), {"backbone": "kernel", "head": "hamiltonian"}, "no hamiltonian head"),
        (
            replace(cone_data(40), cell=np.tile(9 * np.eye(3), (40, 1, 1)), pbc=np.ones(3, bool)),
            {"backbone": "descriptors"},
            "a periodic cell",
        ),
    ],
)
def test_bad_input_is_named_before_any_work(tmp_path, data, settings, cause):
    with pytest.raises(InputError, match=cause):
        fit(data, tmp_path / "model.aex", **settings)
    assert not list(tmp_path.iterdir())
