"""Compute a spectrum with its uncertainty. A plot is written beside the table."""

import argparse
from pathlib import Path

from ase import units

from ase_excited.cli import geometry_files as files
from ase_excited.core.provider import require_served
from ase_excited.io.figures import figure
from ase_excited.io.tables import write_csv
from ase_excited.runtime.loading import load
from ase_excited.sampling.modes import NormalModes
from ase_excited.sampling.molecule import require_draw
from ase_excited.sampling.wigner import ground_state_modes, wigner
from ase_excited.spectra.absorption import FWHM, MOLAR, Absorption, absorption, require_width

NANOMETRE_EV = 1e7 * units.invcm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    summary = "the absorption spectrum of a nuclear ensemble"
    uv = kinds.add_parser("uv", help=summary, description=summary)
    uv.set_defaults(compute=_uv)
    add = uv.add_argument
    add("model", metavar="MODEL", help=files.MODEL_HELP)
    add(
        "geometry",
        metavar="GEOMETRY",
        type=Path,
        help="a geometry to relax or a Molden file, to draw from; or many geometries, as they are",
    )
    add("-o", "--output", type=Path, metavar="FILE.csv", required=True)
    add("-n", "--samples", type=int, default=2000, metavar="N", help="default: %(default)s")
    add("--temperature", type=float, default=0.0, metavar="K", help="default: %(default)s")
    add("--fwhm", type=float, default=FWHM, metavar="EV", help="line width; default: %(default)s")
    add("--seed", type=int, default=0)
    files.add_mass_option(uv)


def run(arguments: argparse.Namespace) -> None:
    files.require_writable(arguments.output, [".csv"])
    arguments.compute(arguments)


def _uv(arguments: argparse.Namespace) -> None:
    draw = (arguments.samples, arguments.temperature, arguments.seed)
    require_draw(*draw)
    require_width(arguments.fwhm)
    model, start = load(arguments.model), files.read_start(arguments.geometry, arguments.mass)
    require_served(["dipoles"], model.quantities)
    if isinstance(start, NormalModes):
        start = wigner(start, *draw)
    elif len(start) == 1:
        start = wigner(ground_state_modes(model, start[0]), *draw)
    spectrum = absorption(model, start, arguments.fwhm)
    _write_uv(spectrum, arguments.output)
    _plot_uv(spectrum, arguments.output.with_suffix(".png"))
    peak = spectrum.cross_section.argmax()
    energy, height = spectrum.energies[peak], spectrum.cross_section[peak]
    print(f"Maximum at {energy:.2f} eV ({NANOMETRE_EV / energy:.0f} nm): {height:.3g} Å².")
    print(f"{spectrum.untrusted} of {spectrum.n_samples} geometries are untrusted; all count.")
    print(f"Wrote {arguments.output} and {arguments.output.with_suffix('.png')}.")


def _write_uv(spectrum: Absorption, path: Path) -> None:
    columns = {
        "energy_eV": spectrum.energies,
        "cross_section_A2": spectrum.cross_section,
        "sampling_error_A2": spectrum.sampling_error,
    }
    if spectrum.model_error is not None:
        columns["model_error_A2"] = spectrum.model_error
    columns["wavelength_nm"] = NANOMETRE_EV / spectrum.energies
    columns["epsilon_L_per_mol_cm"] = MOLAR * spectrum.cross_section
    write_csv(path, columns | {f"{k}_A2": v for k, v in spectrum.bright_states().items()})


def _plot_uv(spectrum: Absorption, path: Path) -> None:
    energies, total = spectrum.energies, spectrum.cross_section
    bands = {"± sampling error": spectrum.sampling_error, "± committee": spectrum.model_error}
    with figure(path) as (axes,):
        axes.plot(energies, total, color="black", lw=1, label="total")
        if len(bright := spectrum.bright_states()) > 1:
            for label, values in bright.items():
                axes.plot(energies, values, "--", lw=1, label=label)
        for (label, band), colour in zip(bands.items(), ("grey", "C3"), strict=True):
            if band is not None:
                axes.fill_between(
                    energies, total - band, total + band, color=colour, alpha=0.3, lw=0, label=label
                )
        axes.set(xlabel="photon energy / eV", ylabel="cross section / Å²", ylim=(0, None))
        axes.legend(frameon=False, fontsize="small")
