"""The loop, with an exact cone in the place of quantum chemistry."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from analytic import REFERENCE, Cone, cone, cone_molecule

from ase_excited import Committee, InputError, learn, read_dataset
from ase_excited.core.provider import Batch, Request
from ase_excited.learning.disagreement import climb, energy_variance
from ase_excited.learning.rounds import Round, shortfalls
from ase_excited.learning.study import Study, open_study

ROOT = Path(__file__).parents[2]
STUDY = {
    "geometry": cone_molecule(),
    "reference": {"model": cone()},
    "state": "S1",
    "time_fs": 20,
    "trajectories": 20,
    "max_labels": 36,
    "thresholds": {"energies": 0.02},
    "training": {
        "steps": 150,
        "widths": [24, 24],
        "members": 2,
        "spare_states": 0,
        "search_share": 0,
    },
}


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    with ThreadPoolExecutor(1) as thread:
        return learn(STUDY, tmp_path_factory.mktemp("study"), workers=1, executor=thread)


def test_trajectories_stay_trusted_for_longer_within_the_budget(learned):
    first, last = learned.rounds
    assert last.calculations == len(read_dataset(learned.folder / "data.npz")) == 36
    assert np.mean(last.survival_fs) > np.mean(first.survival_fs)
    assert last.picked.keys() >= {"range", "spread"}
    assert learned.shortfalls
    assert learned.model.thresholds["energies"] == 0.02
    assert len((learned.folder / "report.csv").read_text().splitlines()) == 3


def test_a_larger_budget_goes_on_and_takes_what_sharc_flagged(learned, tmp_path):
    folder = shutil.copytree(learned.folder, tmp_path / "study")
    before = {path: path.stat().st_mtime_ns for path in folder.glob("labels/*")}
    (tmp_path / "TRAJ_1").mkdir()
    far = cone_molecule(REFERENCE * 1.6)
    far.write(tmp_path / "TRAJ_1" / "output.untrusted.xyz")
    more = learn(STUDY | {"max_labels": 50, "flagged": tmp_path}, folder, workers=1)
    assert more.rounds[:2] == learned.rounds
    assert more.rounds[2].picked["sharc"] == 1
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert more.rounds[2].errors["energies"] < learned.rounds[0].errors["energies"] / 2


def test_the_slope_of_the_variance_is_exact(rng):
    model = cone(shifts=(0.0, 0.05, -0.02), sides=(0.0, 0.03, 0.1))
    step, numbers = 1e-4 * rng.normal(size=(3, 3)), cone_molecule().numbers
    batch = Batch(numbers, 1.05 * REFERENCE + np.array([0 * step, step, -step]))
    prediction, _ = model.evaluate(batch, Request.of("gradients"))
    variance, slope = energy_variance(prediction)
    np.testing.assert_allclose(variance, (prediction.std.energies**2).mean(1))
    assert (variance[1] - variance[2]) / 2 == pytest.approx((slope[0] * step).sum(), rel=1e-3)


def test_the_search_climbs_until_it_meets_the_ceiling():
    model = Committee([Cone(stiffness=20), Cone(stiffness=22)])
    start = cone_molecule(1.02 * REFERENCE)
    ceiling = model.predict(start).mean.energies[0] + 0.3
    (top,) = climb(model, start.numbers, start.positions[None], ceiling, 0.5)
    before, after = (model.predict(atoms) for atoms in (start, cone_molecule(top)))
    assert after.spread["energies"] > 10 * before.spread["energies"]
    assert ceiling - 0.02 < after.mean.energies[0] < ceiling


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, None),
        ({"trusted": 0.96}, "96%"),
        ({"errors": {"energies": 0.08, "gradients": 0.0}}, "energies"),
        ({"errors": {}}, "energies"),
        ({"populations": [[0.8, 0.2]]}, "populations"),
        ({"true_start": False}, "minimum"),
        ({"goal": "another"}, "changed"),
    ],
)
def test_each_condition_can_hold_convergence_back(changes, reason):
    study = open_study(STUDY | {"thresholds": {}})
    good = Round.model_construct(
        trusted=0.98,
        survival_fs=[20.0] * 100,
        errors={"energies": 0.04, "gradients": 0.1},
        populations=[[0.5, 0.5]],
        true_start=True,
        goal=study.goal(),
    )
    reasons = shortfalls(study, [good, good.model_copy(update=changes)])
    assert reason in reasons[0] if reason else not reasons


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"state": "T1"}, "no state 'T1'"),
        ({"budget": 3}, "budget is no setting"),
        ({"training": {"members": 1}}, "two or more"),
        ({"dynamics": {"untrusted": "stop"}}, "sets untrusted itself"),
        ({"dynamics": {"timestep": 1}}, "timestep is no setting"),
        ({"flagged": "nowhere"}, "nowhere does not exist"),
        (
            {
                "reference": {
                    "program": "openmolcas",
                    "command": "nowhere",
                    "basis": "sto-3g",
                    "states": 2,
                    "active_electrons": 2,
                    "active_orbitals": 2,
                    "charge": 1,
                }
            },
            "no program nowhere",
        ),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_anything_is_written(tmp_path, changes, named):
    with pytest.raises(InputError, match=named):
        learn(STUDY | changes, tmp_path / "study")
    assert not list(tmp_path.iterdir())


def test_a_round_of_format_1_opens():
    one = Round.read(Path(__file__).parent / "format-1")
    assert np.allclose(np.sum(one.populations, 1), 1)


def test_every_setting_is_documented_and_every_example_is_valid():
    page = (ROOT / "docs" / "adaptive-sampling.md").read_text()
    assert [name for name in Study.model_fields if f"`{name}`" not in page] == []
    assert (ROOT / "examples" / "studies" / "lih.yaml").read_text() in page
    for path in (ROOT / "examples" / "studies").glob("*.yaml"):
        assert open_study(path).geometry.is_file()
