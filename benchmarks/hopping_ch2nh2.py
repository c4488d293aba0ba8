"""The decay of CH2NH2+ from S2 on the bundled committee.

python benchmarks/hopping_ch2nh2.py           every hopping scheme, for 100 fs
python benchmarks/hopping_ch2nh2.py --long N  1 ns in total, shared among N trajectories
"""

import argparse
import resource

from hopping_runs import analyzed, health

from ase_excited import load
from ase_excited.dynamics.kinetics import lifetimes
from ase_excited.dynamics.summary import health_text, population_text
from ase_excited.sampling.wigner import ground_state_modes

TRAJECTORIES, TIME_FS, NANOSECOND = 500, 100, 1e6
WAYS = {
    "overlaps": {},
    "overlaps, on members": {"members": True},
    "nacs": {"hopping": "nacs"},
    "landau-zener": {"hopping": "landau-zener"},
    "zhu-nakamura": {"hopping": "zhu-nakamura"},
}


def schemes(model, modes):
    for name, settings in WAYS.items():
        options = {"state": "S2", "trajectories": TRAJECTORIES, "time_fs": TIME_FS}
        analysis = analyzed(model, modes, **options, **settings)
        fit = lifetimes(analysis, ["S2:S1", "S1:S0"])
        print(f"{name}: {health(analysis)}")
        for row in analysis.time_fs.searchsorted([20, TIME_FS]):
            shares = " ".join(f"{share:.3f}" for share in analysis.populations[row])
            print(f"  S0 S1 S2 at {analysis.time_fs[row]:g} fs: {shares}")
        if analysis.model_errors is not None:
            print(f"  largest model error {analysis.model_errors.max():.3f}")
        for channel, value, (low, high) in zip(fit.names, fit.values, fit.intervals, strict=True):
            print(f"  {channel} {value:.1f} fs ({low:.1f} to {high:.1f})")


def long_run(model, modes, count):
    """A fiftieth of the run comes first, to show what the length does to the peak memory."""
    for total_fs in (NANOSECOND / 50, NANOSECOND):
        analysis = analyzed(model, modes, state="S2", trajectories=count, time_fs=total_fs / count)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        reached = (analysis.total_steps - 1).sum() * analysis.run.settings.timestep_fs
        print(f"{reached / 1000:.0f} of {total_fs / 1000:.0f} ps run; peak memory {peak:.0f} MB")
    print(population_text(analysis), health_text(analysis), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", type=int, metavar="N")
    count, model = parser.parse_args().long, load("ch2nh2")
    modes = ground_state_modes(model, model.example())
    if count:
        long_run(model, modes, count)
    else:
        schemes(model, modes)


if __name__ == "__main__":
    main()
