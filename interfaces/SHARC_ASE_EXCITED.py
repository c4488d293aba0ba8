#!/usr/bin/env python3
"""ase_excited for SHARC 4. Link this file into $SHARC, where the set-up scripts look.

They start it as a program, with the argument QM.in; driver.py and hybrid interfaces import it.
"""

if __name__ == "__main__":
    import sys

    from ase_excited.resident.client import main

    sys.exit(main("sharc", sys.argv[1:]))
else:
    from ase_excited.sharc.driver import SHARC_ASE_EXCITED  # noqa: F401
