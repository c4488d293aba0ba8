"""Compute a spectrum with its uncertainty. A plot is written beside the table."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units

from ase_excited.cli import geometry_files as files
from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.provider import require_served
from ase_excited.io.figures import figure
from ase_excited.io.tables import read_curve, write_csv
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import load
from ase_excited.sampling.modes import NormalModes
from ase_excited.sampling.molecule import require_draw
from ase_excited.sampling.wigner import ground_state_modes, wigner
from ase_excited.spectra import photoemission
from ase_excited.spectra.absorption import FWHM, MOLAR, Absorption, absorption
from ase_excited.spectra.lines import require_width

NANOMETRE_EV = 1e7 * units.invcm
Start = NormalModes | list[Atoms]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    summary = "the absorption spectrum of a nuclear ensemble"
    uv = kinds.add_parser("uv", help=summary, description=summary)
    uv.set_defaults(compute=_uv)
    _add_common(uv, "a geometry to relax or a Molden file, to draw from", FWHM)
    summary = "the direct or inverse photoemission spectrum, from one-electron levels"
    pes = kinds.add_parser("photoemission", help=summary, description=summary)
    pes.set_defaults(compute=_photoemission)
    _add_common(pes, "one geometry; a Molden file, to draw from", photoemission.FWHM)
    add = pes.add_argument
    add("--inverse", action="store_true", help="from the empty levels")
    add(
        "--lorentzian",
        type=float,
        default=photoemission.LORENTZIAN,
        metavar="SHARE",
        help="of each line, whose rest is Gaussian; default: %(default)s",
    )
    add(
        "--measured", type=Path, metavar="FILE", help="binding energy (eV) and intensity to overlay"
    )


def _add_common(parser: argparse.ArgumentParser, geometry: str, fwhm: float) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=files.MODEL_HELP)
    add("geometry", metavar="GEOMETRY", type=Path, help=f"{geometry}; or many, as they are")
    add("-o", "--output", type=Path, metavar="FILE.csv", required=True)
    add("-n", "--samples", type=int, default=2000, metavar="N", help="default: %(default)s")
    add("--temperature", type=float, default=0.0, metavar="K", help="default: %(default)s")
    add("--fwhm", type=float, default=fwhm, metavar="EV", help="line width; default: %(default)s")
    add("--seed", type=int, default=0)
    add("--no-plot", dest="plot", action="store_false", help="write the table alone")
    files.add_mass_option(parser)


def run(arguments: argparse.Namespace) -> None:
    files.require_writable(arguments.output, [".csv"])
    require_draw(*_draw(arguments))
    require_width(arguments.fwhm)
    model, start = load(arguments.model), files.read_start(arguments.geometry, arguments.mass)
    if not isinstance(start, NormalModes) and start[1:] and "state" in start[0].info:
        raise InputError(
            f"{arguments.geometry} holds initial conditions marked with a state, whose choice "
            "biases a spectrum: give unmarked ones, or one geometry."
        )
    picture = arguments.output.with_suffix(".png") if arguments.plot else None
    spectrum = arguments.compute(model, start, picture, arguments)
    print(f"{spectrum.untrusted} of {spectrum.n_samples} geometries are untrusted; all count.")
    print(*(f"Note: {note}\n" for note in model.notes), sep="", end="")
    print(f"Wrote {arguments.output}{f' and {picture}' if picture else ''}.")


def _draw(arguments: argparse.Namespace) -> tuple[int, float, int]:
    return arguments.samples, arguments.temperature, arguments.seed


def _uv(
    model: Committee, start: Start, picture: Path | None, arguments: argparse.Namespace
) -> Absorption:
    require_served(["dipoles"], model.quantities)
    if isinstance(start, NormalModes):
        start = wigner(start, *_draw(arguments))
    elif len(start) == 1:
        start = wigner(ground_state_modes(model, start[0]), *_draw(arguments))
    elif arguments.temperature or arguments.mass:
        raise InputError(
            f"{arguments.geometry} holds many geometries, which are used as they are: leave out "
            "--temperature and --mass, or give one geometry to draw from."
        )
    spectrum = absorption(model, start, arguments.fwhm)
    _write_uv(spectrum, arguments.output)
    if picture:
        _plot_uv(spectrum, picture)
    peak = spectrum.cross_section.argmax()
    energy, height = spectrum.energies[peak], spectrum.cross_section[peak]
    print(f"Maximum at {energy:.2f} eV ({NANOMETRE_EV / energy:.0f} nm): {height:.3g} Å².")
    return spectrum


def _photoemission(
    model: Committee, start: Start, picture: Path | None, arguments: argparse.Namespace
) -> photoemission.Photoemission:
    if isinstance(start, NormalModes):
        start = wigner(start, *_draw(arguments))
    elif arguments.temperature:
        raise InputError(
            "Levels give no forces to draw thermal geometries with: for --temperature give a "
            "Molden file, or else give the frames of an ensemble."
        )
    shape = (arguments.inverse, arguments.fwhm, arguments.lorentzian)
    spectrum = photoemission.photoemission(model, start, *shape)
    measured = _measured(spectrum, arguments) if arguments.measured else None
    errors = {"model_error": spectrum.model_error, "sampling_error": spectrum.sampling_error}
    columns = {"binding_energy_eV": spectrum.energies, "intensity_per_eV": spectrum.intensity}
    columns |= {f"{name}_per_eV": v for name, v in errors.items() if v is not None}
    if measured is not None:
        scaled = np.interp(spectrum.energies, measured[0], measured[1], left=np.nan, right=np.nan)
        columns["measured_scaled"] = np.where(np.isnan(scaled), "", scaled.round(6).astype(str))
    write_csv(arguments.output, columns)
    if picture:
        with figure(picture) as (axes,):
            axes.plot(spectrum.energies, spectrum.intensity, color="black", lw=1, label="model")
            if measured is not None:
                axes.plot(*measured, color="C0", lw=1, label="measured, scaled")
            axes.set(xlabel="binding energy / eV", ylabel="intensity / levels per eV")
            axes.margins(y=0.35)  # the lines are equally high, so the legend goes above them
            _finish(axes, spectrum, spectrum.intensity)
    lines = sorted(spectrum.lines.items(), key=lambda line: line[1])
    print(f"Binding energies: {', '.join(f'{label} {e:.2f}' for label, e in lines)} eV.")
    return spectrum


def _measured(spectrum: photoemission.Photoemission, arguments: argparse.Namespace) -> Array:
    """Its curve, (2, P), scaled to the model's highest point where both have one."""
    path = arguments.measured
    if path.resolve() == arguments.output.resolve():
        raise InputError(f"{path} is the measured spectrum: name another file with -o.")
    energies, heights = read_curve(path)
    low, high = spectrum.energies[[0, -1]]
    own = spectrum.intensity[
        (energies[0] <= spectrum.energies) & (spectrum.energies <= energies[-1])
    ]
    highest = heights[(low <= energies) & (energies <= high)].max(initial=0)
    if not (len(own) and highest):
        raise InputError(
            f"{path} has no positive intensity from {low:.1f} to {high:.1f} eV, where the model's "
            "spectrum is: its first column must be the binding energy, in eV."
        )
    return np.array([energies, heights * own.max() / highest])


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
    with figure(path) as (axes,):
        axes.plot(spectrum.energies, spectrum.cross_section, color="black", lw=1, label="total")
        if len(bright := spectrum.bright_states()) > 1:
            for label, values in bright.items():
                axes.plot(spectrum.energies, values, "--", lw=1, label=label)
        axes.set(xlabel="photon energy / eV", ylabel="cross section / Å²")
        _finish(axes, spectrum, spectrum.cross_section)


def _finish(axes: Any, spectrum: Absorption | photoemission.Photoemission, total: Array) -> None:
    """Add the bands of uncertainty and the legend."""
    bands = {"± sampling error": spectrum.sampling_error, "± committee": spectrum.model_error}
    for (label, band), colour in zip(bands.items(), ("grey", "C3"), strict=True):
        if band is not None:
            edges = (spectrum.energies, total - band, total + band)
            axes.fill_between(*edges, color=colour, alpha=0.3, lw=0, label=label)
    axes.set_ylim(0, None)
    axes.legend(frameon=False, fontsize="small")
