"""Stored ensembles: what they depend on, how they go on, and what they refuse."""

import json
import shutil
import tracemalloc
from pathlib import Path

import filelock
import numpy as np
import pytest
from ase import Atoms
from ase.constraints import FixAtoms
from hopping_models import Spoilt, assert_same_runs, bent, funnel, history, singlet_and_triplet

from ase_excited import InputError, analyze, load, run_ensemble
from ase_excited.dynamics import segment
from ase_excited.dynamics.export import hop_geometries, trajectory
from ase_excited.dynamics.store import Run
from ase_excited.sampling.wigner import ground_state_modes, wigner

OPTIONS = {"state": "S1", "trajectories": 6, "time_fs": 15, "workers": 1}


def run(folder, model=None, start=None, **changes):
    return run_ensemble(model or funnel(), start or bent(), folder, **OPTIONS | changes)


@pytest.fixture(scope="module")
def conditions():
    return wigner(ground_state_modes(funnel(), bent()), 6)


@pytest.mark.parametrize("hopping", ["overlaps", "nacs", "landau-zener", "zhu-nakamura"])
def test_a_network_gives_the_same_bits_in_batches_of_any_size(tmp_path, hopping):
    model = load("ch2nh2")
    modes = ground_state_modes(model, model.example())
    options = {"state": "S2", "trajectories": 5, "time_fs": 30, "hopping": hopping}
    whole, parts = (
        run(tmp_path / str(size), model, modes, batch_size=size, **options) for size in (5, 2)
    )
    assert parts.manifest.batches == [0, 1, 3, 5]
    assert len(whole.events("hops")["step"])
    assert_same_runs(whole, parts)


@pytest.mark.parametrize("hopping", ["overlaps", "nacs", "zhu-nakamura"])
@pytest.mark.parametrize("make_model", [funnel, lambda: singlet_and_triplet(0.2)])
def test_an_extended_run_equals_an_unbroken_one(tmp_path, make_model, hopping, conditions):
    common = {"model": make_model(), "start": conditions, "hopping": hopping}
    whole = run(tmp_path / "whole", **common)
    for changes in ({"time_fs": 3, "trajectories": 2}, {"time_fs": 7.5}, {}):
        parts = run(tmp_path / "parts", **common, **changes)
    assert len(whole.events("hops")["step"])
    assert_same_runs(whole, parts)


def test_more_wigner_trajectories_leave_the_first_ones_and_a_seed_changes_them(tmp_path):
    run(tmp_path / "parts", trajectories=2)
    whole = run(tmp_path / "whole")
    assert_same_runs(whole, run(tmp_path / "parts"))
    other = run(tmp_path / "other", seed=1)
    assert (history(other, "potential") != history(whole, "potential")).all()


def test_an_interrupted_run_can_be_analysed_and_resumed(tmp_path, monkeypatch, conditions):
    monkeypatch.setattr(segment, "MAX_RECORDS", 24)

    def interrupt(batch, prediction):
        if broken.calls == 45:
            raise KeyboardInterrupt

    broken = Spoilt(funnel(), interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "parts", broken, conditions, batch_size=3)
    early, whole = analyze(tmp_path / "parts"), run(tmp_path / "whole", start=conditions)
    assert 0 < early.steps[-1] < 30
    np.testing.assert_array_equal(early.state, history(whole)[: len(early.steps)])
    assert_same_runs(whole, run(tmp_path / "parts", start=conditions))


@pytest.mark.parametrize("hopping", ["overlaps", "nacs", "landau-zener", "zhu-nakamura"])
@pytest.mark.parametrize(("momentum", "kind"), [(1e9, "failed"), (300, "drifted")])
@pytest.mark.parametrize("make_model", [funnel, singlet_and_triplet])
@pytest.mark.filterwarnings("error")
def test_an_exploding_trajectory_ends_alone(
    tmp_path, conditions, make_model, hopping, momentum, kind
):
    spoilt = [atoms.copy() for atoms in conditions]
    spoilt[2].arrays["momenta"][1, 0] = -momentum
    calm, wild = (
        run(tmp_path / name, make_model(), start, hopping=hopping, time_fs=8)
        for name, start in (("calm", conditions), ("wild", spoilt))
    )
    analysis = analyze(wild)
    assert (analysis.endings["trajectory"].tolist(), analysis.endings["kind"][0]) == ([2], kind)
    assert analysis.running[[0, -1]].tolist() == [6, 5]
    np.testing.assert_allclose(analysis.populations.sum(1), 1)
    np.testing.assert_array_equal(*(np.delete(history(r, "potential"), 2, 1) for r in (calm, wild)))


def doubting_long_bonds(batch, prediction):
    lengths = np.linalg.norm(batch.positions[:, 1] - batch.positions[:, 0], axis=1)
    prediction.doubts = dict.fromkeys((lengths > 1.45).nonzero()[0].tolist(), "it is too long")


def test_untrusted_steps_are_flagged_or_stop_their_trajectory(tmp_path, conditions):
    model = Spoilt(funnel(), doubting_long_bonds)
    flagged, stopped = (
        run(tmp_path / way, model, conditions, untrusted=way, save_every=1)
        for way in ("flag", "stop")
    )
    flags = history(flagged, "untrusted").astype(bool)
    lengths = [[atoms.get_distance(0, 1) for atoms in trajectory(flagged, k)] for k in range(6)]
    np.testing.assert_array_equal(flags.T, np.array(lengths) > 1.45)
    np.testing.assert_array_equal(analyze(flagged).untrusted_steps, flags.sum(0))
    endings = stopped.events("endings")
    assert len(endings["step"]) > 1
    assert endings["trajectory"].tolist() == flags.any(0).nonzero()[0].tolist()
    assert endings["step"].tolist() == flags.argmax(0)[flags.any(0)].tolist()
    assert set(endings["cause"]) == {"it is too long"}
    np.testing.assert_array_equal(analyze(stopped).running, 6 - flags.cumsum(0).clip(max=1).sum(1))


def test_the_mean_propagates_unless_each_trajectory_has_its_member(tmp_path, conditions):
    committee = funnel((2.0, 3.0))
    alone = {
        gap: history(run(tmp_path / str(gap), funnel((gap,)), conditions), "potential")
        for gap in (2.0, 2.5, 3.0)
    }
    mean = run(tmp_path / "mean", committee, conditions)
    np.testing.assert_allclose(history(mean, "potential")[:4], alone[2.5][:4], atol=2e-3, rtol=0)
    np.testing.assert_allclose(history(mean, "spread")[0, :, 0], 0.5**0.5 / 2, rtol=0.01)
    members = history(run(tmp_path / "each", committee, conditions, members=True), "potential")
    np.testing.assert_allclose(members[:, ::2], alone[2.0][:, ::2], atol=1e-8, rtol=0)
    np.testing.assert_allclose(members[:, 1::2], alone[3.0][:, 1::2], atol=1e-8, rtol=0)


def test_exported_frames_and_hops_lie_on_the_model(tmp_path):
    atoms = bent()
    atoms.set_masses([13, 15, 18])
    stored = run(tmp_path, start=atoms, save_every=5, batch_size=2)
    frames = list(trajectory(stored, 5))
    assert [frame.info["time_fs"] for frame in frames] == [0, 2.5, 5, 7.5, 10, 12.5, 15]
    assert frames[0].get_masses().tolist() == [13, 15, 18]
    assert np.ptp([frame.get_total_energy() for frame in frames]) < 0.02
    energies = funnel().predict(frames).mean.energies
    np.testing.assert_allclose(
        [f.info["state_energies"] for f in frames], energies, atol=1e-5, rtol=0
    )
    hops = list(hop_geometries(stored))
    gaps = np.diff(funnel().predict(hops).mean.energies)[:, 0]
    np.testing.assert_allclose([hop.info["gap"] for hop in hops], gaps, atol=1e-9)


def test_memory_does_not_grow_with_the_length(tmp_path, monkeypatch, conditions):
    monkeypatch.setattr(segment, "MAX_RECORDS", 6000)
    peaks = []
    for time_fs in (30, 120):
        tracemalloc.start()
        run(
            tmp_path / str(time_fs),
            start=conditions * 40,
            trajectories=None,
            time_fs=time_fs,
            batch_size=240,
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def altered(**changes):
    atoms = bent()
    for name, value in changes.items():
        getattr(atoms, f"set_{name}")(value)
    return atoms


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state": None}, "initial state is missing"),
        ({"state": "S2"}, "no state 'S2'"),
        ({"time_fs": 0}, "time is 0"),
        ({"time_fs": float("nan")}, "time is nan"),
        ({"time_fs": 1e30}, "up to 1,000,000,000 steps"),
        ({"trajectories": 0}, "trajectories is 0"),
        ({"trajectories": 10**9}, "from 1 to 100,000"),
        ({"workers": -1}, "workers is -1"),
        ({"timestep_fs": -0.5}, "timestep_fs"),
        ({"hoping": "nacs"}, "hoping is no setting"),
        ({"members": True}, "has one member"),
        ({"start": altered(pbc=True)}, "periodic"),
        ({"start": altered(constraint=FixAtoms([0]))}, "constraints"),
        ({"start": altered(masses=[12, 0, 16])}, "masses"),
        ({"start": altered(positions=np.zeros((3, 3)))}, "coincide"),
        ({"start": Atoms("H2", [[0, 0, 0], [1, 0, 0]])}, "does not know H"),
        ({"start": [bent()] * 2}, "there are 2 initial conditions"),
        ({"start": [bent()] * 6, "temperature_k": 300}, "conditions were given"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path / "out", **changes)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed 0, not 1"),
        ({"model": funnel((0.7,))}, "another model"),
        ({"state": "S0"}, "another geometry, initial state"),
        ({"start": altered(masses=[13, 14, 16])}, "or masses"),
        ({"time_fs": 1}, "a longer time, 2 fs"),
        ({"trajectories": 3}, "already has 6"),
    ],
)
def test_another_run_cannot_go_on_in_the_same_folder(tmp_path, changes, message):
    run(tmp_path, time_fs=2)
    before = {path: path.read_bytes() for path in tmp_path.rglob("[!.]*.*")}
    with pytest.raises(InputError, match=message):
        run(tmp_path, **{"time_fs": 2} | changes)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("[!.]*.*")}


def test_a_folder_in_other_use_is_left_alone(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another run"):
        run(tmp_path)
    (tmp_path / "populations.csv").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        run(tmp_path)
    with pytest.raises(InputError, match="is a file"):
        run(tmp_path / "populations.csv")


def test_damage_is_named_and_the_remedy_works(tmp_path):
    run(tmp_path / "parts", time_fs=5)
    last = run(tmp_path / "parts").segments[0][-1].path
    last.write_bytes(last.read_bytes()[:500])
    with pytest.raises(InputError, match=f"{last.name} is damaged"):
        analyze(tmp_path / "parts")
    last.unlink()
    assert_same_runs(run(tmp_path / "parts"), run(tmp_path / "whole"))


def test_a_run_of_format_1_opens_and_goes_on_but_a_newer_one_is_refused(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "kept")
    assert analyze(folder).time_fs[-1] == 5
    kept, fresh = (run(place, trajectories=2) for place in (folder, tmp_path / "fresh"))
    np.testing.assert_allclose(*(history(r, "potential") for r in (kept, fresh)), atol=1e-5, rtol=0)
    manifest = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        Run(folder)
