import ase.io
import numpy as np
import pytest
import torch
from toy_levels import WINDOW, chains
from trained import cone_data, fit

from ase_excited import load

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def assert_same_on_both(path, frames):
    on_cpu, on_gpu = (load(path, device=device).predict(frames) for device in (None, "cuda"))
    for name, wanted in on_cpu.stacked.arrays().items():
        found = getattr(on_gpu.stacked, name)
        np.testing.assert_allclose(
            found, wanted, rtol=1e-3 * (name == "nacs"), atol=2e-4, err_msg=name
        )


def assert_learnt(model):
    curve = model.parts[0].about["loss_curve"]
    assert curve[-1][2] < 0.7 * curve[0][2]


@pytest.mark.parametrize("backbone", ["descriptors", "schnet", "painn"])
def test_states_fitted_on_a_gpu_are_the_same_on_the_cpu(tmp_path, backbone):
    if backbone != "descriptors":
        pytest.importorskip("schnetpack")
    data, path = cone_data(), tmp_path / "model.aex"
    assert_learnt(fit(data, path, backbone=backbone, steps=150, device="cuda"))
    assert_same_on_both(path, [data[frame].atoms for frame in range(8)])


@pytest.mark.parametrize("backbone", ["schnet", "painn"])
def test_levels_fitted_on_a_gpu_are_the_same_on_the_cpu(tmp_path, backbone):
    pytest.importorskip("schnetpack")
    ase.io.write(data := tmp_path / "chains.xyz", chains(200))
    path = tmp_path / "model.aex"
    assert_learnt(fit(data, path, backbone=backbone, steps=150, window=WINDOW, device="cuda"))
    assert_same_on_both(path, chains(8, seed=1))
