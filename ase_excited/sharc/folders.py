"""Where the files of a trajectory lie."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

MAX_NESTING = 4  # of hybrid interfaces, whose children have folders of their own


@dataclass(slots=True, frozen=True)
class Folders:
    """`interface` holds the template, and relative paths start there.

    The records are named `output.*` and lie beside SHARC's own, because the run.sh that SHARC
    writes for a cluster copies only those back from the scratch disk.
    """

    interface: Path
    stop: Path
    input: Path
    log: Path
    untrusted: Path

    @classmethod
    def around(cls, interface: Path) -> Self:
        """From the absolute path of the folder with the template."""
        trajectory = _trajectory(interface)
        child = [part for part in interface.parts[len(trajectory.parts) :] if part != "QM"]
        stem = ".".join(["output", *child])
        names = "STOP", "input", f"{stem}.spread", f"{stem}.untrusted.xyz"
        return cls(interface, *(trajectory / name for name in names))


def _trajectory(interface: Path) -> Path:
    """The folder that SHARC runs in; for a single point, `interface` itself."""
    if interface.name == "QM":
        return interface.parent
    for folder in interface.parents[:MAX_NESTING]:
        if (folder / "QM").is_dir() and (folder / "output.lis").is_file():
            return folder
    return interface
