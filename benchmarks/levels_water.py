"""Water's 15 levels: the three heads, their learning curves, and the bundled committee.

    python benchmarks/levels_water.py FOLDER

FOLDER gets water.png, and water.aex, which is the bundled model.
"""

import numpy as np
from levels_data import ANGLES, bent_water
from levels_fits import HEADS, errors, fit_all, parse, show

from ase_excited import load, read_dataset
from ase_excited.io.figures import figure

DATA, SIZES = "water_pbe0.npz", (50, 200, 800)
STEPS = 2000  # fewer for single_state, where each costs ten times as much
CREDIT = "PBE0/def2-TZVP and G0W0@PBE0 levels, computed with PySCF for ase_excited"


def chains(folder):
    heads = [
        {f"water_{head}_{size}": {"backbone": "schnet", "head": head, "frames": size, "steps": n}}
        for head, n in zip(HEADS, (STEPS * 2 // 5, STEPS, STEPS), strict=True)
        for size in SIZES
    ]
    heads += [{f"water_{head}_painn": {"backbone": "painn", "head": head}} for head in HEADS[1:]]
    committee = {"backbone": "schnet", "features": 32, "blocks": 2, "members": 4, "credit": CREDIT}
    correction = {"data": "water_g0w0.npz", "baseline": folder / "water_pbe0.aex"}
    bundled = {"water_pbe0": committee, "water": committee | correction}
    common = {"data": DATA, "steps": STEPS}
    return [{name: common | own for name, own in chain.items()} for chain in [bundled, *heads]]


def draw(folder, curves):
    reference = read_dataset(folder / "bend_pbe0.npz").labels.energies
    fine = np.linspace(ANGLES[0], ANGLES[-1], 281)
    with figure(folder / "water.png", 1, 3) as (*panels, learning):
        for axes, head in zip(panels, HEADS[1:], strict=True):
            model = load(folder / f"water_{head}_{SIZES[-1]}.aex")
            levels = model.predict([bent_water(angle) for angle in fine]).mean.levels
            axes.plot(fine, levels[:, 7:13], lw=1)
            axes.plot(ANGLES, reference[:, 7:13], ".", color="black", ms=2.5)
            axes.set(xlabel="H-O-H angle / °", ylabel="LUMO+2 to LUMO+7 / eV", title=head)
        for head in HEADS:
            learning.loglog(SIZES, [curves[f"{head}_{n}"]["all"] for n in SIZES], "o-", label=head)
        learning.set(xlabel="training frames", ylabel="test MAE of 15 levels / meV")
        learning.minorticks_off()
        learning.set_xticks(SIZES, map(str, SIZES))
        learning.set_yticks(ticks := (5, 10, 20, 40), map(str, ticks))
        learning.legend(frameon=False)


def main():
    arguments = parse(__doc__)
    folder = arguments.folder
    fit_all(arguments, fits := chains(folder))
    names = [name for chain in fits[1:] for name in chain]
    curves = {name.removeprefix("water_"): errors(folder, name, DATA) for name in names}
    show("One member, test MAE in meV", curves)
    both = {"water_pbe0": DATA, "water": "water_g0w0.npz"}
    show("The committee", {name: errors(folder, name, data) for name, data in both.items()})
    draw(folder, curves)


if __name__ == "__main__":
    main()
