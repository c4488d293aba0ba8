"""The report of a study: a table with a row per round, and plots."""

from pathlib import Path

import numpy as np

from ase_excited.core.properties import UNITS
from ase_excited.core.states import States
from ase_excited.io.figures import figure
from ase_excited.io.tables import write_csv
from ase_excited.learning.rounds import Round


def write_report(folder: Path, rounds: list[Round], states: States) -> None:
    """`report.csv` and `report.png`."""
    names = list(dict.fromkeys(name for one in rounds for name in one.errors))
    sources = list(dict.fromkeys(source for one in rounds for source in one.picked))
    plain = ("number", "calculations", "failures", "reference_seconds", "trained_on", "trusted")
    columns = {name: [getattr(one, name) for one in rounds] for name in plain}
    columns["median_survival_fs"] = [np.median(one.survival_fs) for one in rounds]
    columns |= {f"mae_{name}": [one.errors.get(name, np.nan) for one in rounds] for name in names}
    columns |= {f"picked_{name}": [one.picked.get(name, 0) for one in rounds] for name in sources}
    write_csv(folder / "report.csv", columns)
    sizes = columns["trained_on"]
    with figure(folder / "report.png", columns=3) as (survival, errors, populations):
        low, middle, high = np.array(
            [np.quantile(r.survival_fs, [0.05, 0.5, 0.95]) for r in rounds]
        ).T
        survival.fill_between(sizes, low, high, alpha=0.2, lw=0, label="5 to 95%")
        survival.plot(sizes, middle, "o-", label="median")
        survival.set(xlabel="labels", ylabel="trusted time / fs", ylim=(0, None))
        for name in names:
            errors.semilogy(sizes, columns[f"mae_{name}"], "o-", label=f"{name} / {UNITS[name]}")
        errors.set(xlabel="labels", ylabel="MAE on fresh labels")
        for state, label in enumerate(states):
            for one, style in zip(rounds[::-1], ("-", ":"), strict=False):
                shares = np.array(one.populations)[:, state]
                populations.plot(
                    one.time_fs, shares, style, color=f"C{state % 10}", label=label * (style == "-")
                )
        populations.set(xlabel="time / fs", ylabel="population", ylim=(-0.02, 1.02))
        populations.set_title(
            f"round {rounds[-1].number}" + "; dotted, the one before" * (len(rounds) > 1)
        )
        for axes in (survival, errors, populations):
            axes.legend(frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.17))
