"""Fit a committee to reference data. Run the same command again to resume after a kill."""

import argparse
import time
from pathlib import Path
from typing import Any

from ase_excited.cli.data_options import add_data_options, read_all_data
from ase_excited.core.errors import InputError
from ase_excited.io.config import checked, read_config
from ase_excited.training.settings import Settings

BEGAN = time.monotonic()  # imports and reading count towards --minutes
FLAGS: dict[str, tuple[type, str]] = {
    "members": (int, "size of the committee"),
    "minutes": (float, "wall time for all of it"),
    "steps": (int, "train this long instead, which the same seed repeats exactly"),
    "seed": (int, "of all random choices"),
    "backbone": (str, "descriptors, painn, schnet or kernel"),
    "head": (str, "hamiltonian, multi_state or single_state"),
    "start_from": (str, "a model to fine-tune"),
    "baseline": (
        str,
        "a model or LVC template to correct; for levels also `supplied`",
    ),
    "window": (float, "leave out one-electron levels below this many eV, such as -10"),
    "occupied_levels": (int, "keep this many, from the HOMO down"),
    "empty_levels": (int, "keep this many, from the LUMO up"),
    "patience": (int, "stop early after this many checks without a better validation loss"),
    "device": (str, "cuda, for example"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the loss curves")
    add_training_options(parser)


def add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help="anything that `import` takes")
    for name, (kind, text) in FLAGS.items():
        default = Settings.model_fields[name].default
        text += "" if default is None else f" (default: {default})"
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text)
    parser.add_argument("--config", type=Path, metavar="YAML", help="further settings")
    add_data_options(parser)


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those in the flags and the file, checked; a flag wins."""
    if any(arguments.output.resolve() == Path(source).resolve() for source in arguments.data):
        raise InputError(f"{arguments.output} is the data itself: name another file with -o.")
    given = {name: value for name in FLAGS if (value := getattr(arguments, name)) is not None}
    if arguments.config is None:
        return checked(Settings, given).model_dump(exclude_unset=True)
    return read_config(arguments.config, Settings, **given).model_dump(exclude_unset=True)


def run(arguments: argparse.Namespace) -> None:
    settings, data = given_settings(arguments), read_all_data(arguments.data, arguments)

    from ase_excited.cli.info import describe_model, plot_losses
    from ase_excited.training.train import train

    model = train(data, arguments.output, began=BEGAN, **settings)
    print(describe_model(model))
    if arguments.plot:
        plot_losses(model, arguments.plot)
