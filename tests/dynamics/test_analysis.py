import csv

import ase.io
import numpy as np
import pytest
from hopping_models import bent, funnel, history
from scipy.stats import binomtest
from vibronic import molecule, write_template

from ase_excited import InputError, States, analyze, run_ensemble
from ase_excited.cli.main import main
from ase_excited.dynamics import analysis as analysis_module
from ase_excited.dynamics.analysis import wilson_interval
from ase_excited.dynamics.export import trajectory
from ase_excited.dynamics.kinetics import fit_kinetics, lifetimes
from ase_excited.dynamics.products import branching
from ase_excited.dynamics.segment import GONE
from ase_excited.dynamics.store import Run
from ase_excited.dynamics.summary import kinetics_text

TIMES = np.arange(0, 300.0)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    options = {"state": "S1", "trajectories": 60, "time_fs": 30, "batch_size": 25}
    return run_ensemble(funnel(), bent(), tmp_path_factory.mktemp("run"), **options)


def cascade(rng, count, first, second, delay=0):
    """States, (T, F), of trajectories that leave S2 and then S1 with these time constants."""
    leaves = delay + rng.exponential([[first], [second]], (2, count)).cumsum(0)
    return (TIMES[:, None, None] < leaves).sum(1)


@pytest.mark.parametrize(
    ("truth", "delay"), [([20, 70], False), ([40, 40], False), ([20, 70, 15], True)]
)
def test_known_time_constants_are_recovered_within_their_intervals(rng, truth, delay):
    fit = fit_kinetics(States([3]), TIMES, cascade(rng, 1500, *truth), [(2, 1), (1, 0)], delay)
    assert fit.names == ["S2->S1", "S1->S0", "delay"][: len(truth)]
    np.testing.assert_allclose(fit.values, truth, rtol=0.07)
    assert ((fit.intervals[:, 0] < fit.values) & (fit.values < fit.intervals[:, 1])).all()
    # The mean of N exponential times has a relative standard error of 1 / sqrt(N).
    width = np.ptp(fit.intervals[1]) / (2 * 1.96 * truth[1])
    assert width == pytest.approx(1500**-0.5, rel=0.35)


@pytest.mark.parametrize("delay", [False, True])
def test_a_late_and_sudden_decay_is_a_poor_fit_without_a_delay(rng, delay):
    state = cascade(rng, 200, 5, 5, delay=120)
    fit = fit_kinetics(States([3]), TIMES, state, [(2, 1), (1, 0)], delay)
    assert ("poor fit" in kinetics_text(fit)) != delay


def test_trajectories_that_end_at_random_leave_the_lifetime_and_a_closed_channel_has_none(rng):
    state = cascade(rng, 3000, 30, 1e12)
    state[TIMES[:, None] > rng.exponential(150, 3000)] = GONE
    fit = fit_kinetics(States([3]), TIMES, state, [(2, 1), (1, 0)])
    assert fit.values[0] == pytest.approx(30, rel=0.06)
    assert fit.values[1] > 1e5


@pytest.mark.parametrize("count", [0, 7, 40])
def test_intervals_are_wilsons(count):
    expected = binomtest(count, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(wilson_interval(np.array(count / 40), 40), expected, atol=1e-6)


def test_the_analysis_sums_up_the_records_at_thinned_times(stored, monkeypatch):
    monkeypatch.setattr(analysis_module, "DENSE_STEPS", 10)
    analysis = analyze(stored)
    steps = analysis.steps
    assert steps.tolist() == [*range(10), *range(10, 20, 2), *range(20, 40, 4), 40, 48, 56, 60]
    np.testing.assert_allclose(analysis.populations[:, 1], history(stored).mean(1)[steps])
    np.testing.assert_allclose(analysis.amplitudes, history(stored, "populations").mean(1)[steps])
    np.testing.assert_allclose(analysis.worst_drift, abs(history(stored, "drift")).max(0))
    assert len(analysis.hops["step"]) == np.count_nonzero(np.diff(history(stored), axis=0))
    assert lifetimes(analysis).names == ["S1->S0"]
    with pytest.raises(InputError, match="no new channel"):
        lifetimes(analysis, ["S1:S1"])


@pytest.mark.parametrize(("gaps", "apart"), [((0.6, 0.6), False), ((0.6, 9.0), True)])
def test_model_errors_are_the_members_disagreement_less_sampling_noise(tmp_path, gaps, apart):
    options = {"state": "S1", "trajectories": 400, "time_fs": 12, "members": True}
    analysis = analyze(run_ensemble(funnel(gaps), bent(), tmp_path, **options))
    decayed = 1 - analysis.state[-1, ::2].mean()
    assert decayed > 0.3
    assert analysis.model_errors[-1, 0] == pytest.approx(apart * decayed / 2**0.5, abs=0.04)


def test_products_are_the_first_class_that_the_last_geometry_meets(stored):
    last = [list(trajectory(stored, number))[-1] for number in range(60)]
    long = np.array([atoms.get_distance(0, 1) > 1.2 for atoms in last])
    wide = np.array([atoms.get_angle(1, 0, 2) > 95 for atoms in last])
    products = branching(stored, {"both": "0-1>1.2 AND 1 - 0 - 2 > 95", "long": "0-1 > 1.2"})
    assert products.counts.tolist() == [(long & wide).sum(), (long & ~wide).sum(), (~long).sum()]
    assert products.counts.all()


@pytest.mark.parametrize(
    ("name", "conditions", "message"),
    [
        ("a", "0-1 = 2", "no condition"),
        ("a", "0-7 > 2", "from 0 to 2"),
        ("=SUM(A1)", "0-1 > 2", "cannot name"),
    ],
)
def test_bad_products_are_refused(stored, name, conditions, message):
    with pytest.raises(InputError, match=message):
        branching(stored, {name: conditions})


def test_the_commands_go_from_a_geometry_to_tables_and_plots(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_template(tmp_path)
    molecule().write("start.xyz")
    (tmp_path / "run.yaml").write_text("seed: 3\nrescaling: velocity\n")
    flags = "--state s2 --trajectories 20 --time 30 --config run.yaml --seed 4 --mass 2=2.014"
    assert main(f"run LVC.template start.xyz -o out {flags}".split()) == 0
    run = Run("out")
    assert (run.settings.seed, run.settings.rescaling) == (4, "velocity")
    assert run.manifest.masses[2] == 2.014
    table = np.genfromtxt("out/populations.csv", delimiter=",", names=True)
    assert table.dtype.names == ("time_fs", "S0", "S1", "S2", "T1", "T2")
    np.testing.assert_allclose(table["S1"], (history(run) == 1).mean(1))
    assert len(ase.io.read("out/hops.xyz", ":")) == len(run.events("hops")["step"])

    flags = "--channels S2:S1 --product long 0-2>1 --export 7 --format traj"
    assert main(f"analyze out {flags}".split()) == 0
    assert "S2->S1" in capsys.readouterr().out
    with (tmp_path / "out/branching.csv").open() as file:
        assert sum(int(row["count"]) for row in csv.DictReader(file)) == 20
    assert len(ase.io.read("out/trajectory_7.traj", ":")) == 7
    for name in ("populations", "health"):
        assert (tmp_path / f"out/{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error")
def test_a_run_whose_trajectories_all_end_is_reported_as_that(tmp_path, capsys):
    options = {"state": "S1", "trajectories": 3, "time_fs": 10, "max_drift_ev": 1e-9}
    run_ensemble(funnel(), bent(), tmp_path, **options)
    assert main(["analyze", str(tmp_path)]) == 0
    assert "3 early (3 drifted)" in capsys.readouterr().out
    assert (tmp_path / "health.csv").read_text().splitlines()[-1].startswith("10,0,3,")
