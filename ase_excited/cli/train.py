"""Fit a committee to reference data. Run the same command again to resume after a kill."""

import argparse
import time
from pathlib import Path

from ase_excited.cli.data_options import add_data_options, read_data

BEGAN = time.monotonic()  # imports and reading count towards --minutes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help="anything that `import` takes")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL")
    parser.add_argument("--members", type=int, help="size of the committee (default 4)")
    parser.add_argument("--minutes", type=float, help="wall time for all of it (default 6)")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--config", type=Path, metavar="YAML", help="further settings")
    add_data_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ase_excited.cli.info import describe_model
    from ase_excited.core.errors import InputError
    from ase_excited.io.config import checked, read_config
    from ase_excited.training.settings import Settings

    flags = {name: getattr(arguments, name) for name in ("members", "minutes", "seed")}
    given = {name: value for name, value in flags.items() if value is not None}
    if arguments.config is None:
        settings = checked(Settings, given)
    else:
        settings = read_config(arguments.config, Settings, **given)
    if any(arguments.output.resolve() == Path(source).resolve() for source in arguments.data):
        raise InputError(f"{arguments.output} is the data itself: name another file with -o.")
    data = read_data(arguments.data, arguments)

    from ase_excited.training.train import train

    print(describe_model(train(data, arguments.output, began=BEGAN, **settings.model_dump())))
