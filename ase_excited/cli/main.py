"""The entry point. Only the chosen subcommand's module is imported.

Each module has `add_arguments(parser)` and `run(arguments)`; its docstring is its help text.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from ase_excited.core.errors import AseExcitedError

# name: (module, summary)
COMMANDS = {
    "demo": ("demo", "show the main job on a bundled committee"),
    "predict": ("predict", "print a model's results and their spread for a geometry"),
    "info": ("info", "describe a model, data set or run"),
    "import": ("import_data", "gather, convert and check reference data"),
    "export": ("export_data", "write a data set for another program"),
    "select": ("select", "pick diverse frames, to thin a data set or to label"),
    "train": ("train", "fit a committee to reference data"),
    "evaluate": ("evaluate", "measure a model's errors on reference data"),
    "learning-curve": ("learning_curve", "see how the errors fall with the amount of data"),
    "convert-spainn": ("convert_spainn", "bring a SPaiNN model across, by unpickling it"),
    "sharc": ("sharc", "answer one SHARC request"),
    "setup-sharc": ("setup_sharc", "point SHARC trajectory folders at a model"),
    "interfaces": ("interfaces", "write the files that other programs call"),
    "sample": ("sample", "draw initial conditions, or scan a coordinate"),
    "optimize": ("optimize", "find a minimum or a crossing point"),
    "vibronic": ("vibronic", "fit a vibronic coupling model, as a SHARC template"),
    "run": ("run", "run an ensemble of surface-hopping trajectories"),
    "analyze": ("analyze", "get populations, lifetimes and plots from a run"),
    "label": ("label", "run reference calculations on geometries"),
    "learn": ("learn", "grow a committee by adaptive sampling"),
    "spectrum": ("spectrum", "compute a spectrum with its uncertainty"),
}


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ase-excited", description="Machine-learned excited states for ASE and SHARC."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name == chosen:
            module = import_module(f"ase_excited.cli.{module_name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"ase-excited: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser(words[0] if words else None).parse_args(words)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            arguments.run(arguments)
    except AseExcitedError as error:
        message = str(error)
    except BrokenPipeError:  # the reader, `head` for example, has what it wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except MemoryError:
        message = "There is not enough memory: give fewer frames or trajectories at a time."
    except KeyboardInterrupt:
        print("ase-excited: interrupted.", file=sys.stderr)
        return 130
    else:
        return 0
    print(f"ase-excited: {message}", file=sys.stderr)
    return 1
