"""What the benchmarks on levels share: their arguments, and many fits at once."""

import argparse
from pathlib import Path

from ase_excited import evaluate, load, train
from ase_excited.parallel import local_processes

HEADS = ("single_state", "multi_state", "hamiltonian")


def parse(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="from levels_data.py; models are kept in it")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="fits at a time")
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the steps")
    return parser.parse_args()


def _fit(arguments: argparse.Namespace, chain: dict[str, dict]) -> None:
    for name, settings in chain.items():
        if not (path := arguments.folder / f"{name}.aex").exists():
            own = {"members": 1, "workers": 1, "device": arguments.device} | settings
            own["steps"] = max(1, round(own["steps"] * arguments.effort))
            train(arguments.folder / own.pop("data"), path, progress=False, **own)


def fit_all(arguments: argparse.Namespace, chains: list[dict[str, dict]]) -> None:
    """Each chain maps names to settings, and is fitted in order. Finished models are kept."""
    with local_processes(arguments.jobs) as pool:
        list(pool.map(_fit, [arguments] * len(chains), chains))


def errors(folder: Path, name: str, data: str) -> dict:
    """On the test part, in meV: the MAE of "all" levels, of each, and more of the summary."""
    model = load(folder / f"{name}.aex")
    summary = evaluate(model, folder / data).summary
    found = summary["errors"]["energies"]
    maes = {"all": found["mae"]} | found["mae_by_state"]
    return {level: 1000 * mae for level, mae in maes.items()} | {
        "steps": model.parts[0].about["steps"],
        "frames": summary["frames"],
        "missed": summary["levels_missed"],
        "covered": found["covered_by_95_interval"],
    }


def show(title: str, rows: dict[str, dict]) -> None:
    print(f"\n{title}")
    for name, row in rows.items():
        cells = (f"{key} {value:.4g}" for key, value in row.items() if value is not None)
        print(f"{name}: {', '.join(cells)}")
