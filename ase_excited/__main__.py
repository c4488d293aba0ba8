"""`python -m ase_excited` is the `ase-excited` command."""

from ase_excited.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
