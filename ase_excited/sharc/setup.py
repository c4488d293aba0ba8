"""Writing the files of `interfaces/`, for this Python, and pointing trajectories at a model."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from ase_excited.core.errors import InputError
from ase_excited.io.atomic import atomic_path
from ase_excited.sharc.settings import TEMPLATE, Settings, settings_lines

RUN_QM = "runQM.sh"
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package; a checkout has it beside.
INTERFACES = (_PACKAGE if (_PACKAGE / "interfaces").is_dir() else _PACKAGE.parent) / "interfaces"
_OTHER_DRIVER = re.compile(
    rb"(?mi)^[^#\n]*driver\.py.*\s(?:-i\s*|--interface[ =])(?!\S*ase_excited)\S"
)


def interface_names() -> list[str]:
    return sorted(path.name for path in INTERFACES.iterdir() if path.is_file())


def write_interface(name: str, folder: Path) -> None:
    """Copy one file of `interfaces/`, tied to this Python so that no environment is needed."""
    text = (INTERFACES / name).read_text(encoding="utf-8")
    python = shlex.quote(sys.executable)
    text = text.replace("\npython=python3\n", f"\npython={python}\n")
    if python == sys.executable:  # a #! line cannot quote; otherwise the PATH decides
        text = text.replace("#!/usr/bin/env python3\n", f"#!{python}\n")
    with atomic_path(folder / name) as scratch:
        scratch.write_bytes(os.fsencode(text))
        if text.startswith("#!"):
            mode = scratch.stat().st_mode
            scratch.chmod(mode | (mode & 0o444) >> 2)


def write_template(folder: Path, settings: Settings) -> None:
    example = (INTERFACES / TEMPLATE).read_text(encoding="utf-8").splitlines()
    lines = [line for line in example if line.startswith("#")] + settings_lines(settings)
    with atomic_path(folder / TEMPLATE) as scratch:
        scratch.write_bytes(os.fsencode("\n".join(lines) + "\n"))


def find_trajectories(roots: Iterable[Path]) -> list[Path]:
    """Every trajectory folder at or below `roots`. One that would not use the model is refused."""
    found: list[Path] = []
    for root in roots:
        if not root.is_dir():
            raise InputError(f"There is no folder {root}.")
        below = _trajectories_below(root) if any(root.iterdir()) else [root]
        if not below:
            raise InputError(
                f"{root} holds no SHARC trajectory: no folder in it has an 'input' file or a QM "
                "folder."
            )
        found += below
    for script in (folder / "run.sh" for folder in found):
        if script.is_file() and _OTHER_DRIVER.search(script.read_bytes()):
            raise InputError(
                f"{script} runs another interface in driver.py, which never calls runQM.sh: make "
                "it run 'driver.py -i ase_excited' or sharc.x, then repeat this command."
            )
    return list(dict.fromkeys(found))


def _trajectories_below(root: Path) -> list[Path]:
    found = []
    for name, children, _ in os.walk(root):
        folder = Path(name)
        if (folder / "input").is_file() or "QM" in children:
            found.append(folder)
        children[:] = sorted(set(children) - {"QM", "restart"})
    # A project may keep a sample input or a QM folder above its trajectories.
    above = {parent for folder in found for parent in folder.parents}
    return [f for f in found if f not in above or (f / "QM" / RUN_QM).exists()]


def point_at_model(trajectory: Path, settings: Settings) -> None:
    folder = trajectory / "QM"
    folder.mkdir(exist_ok=True)
    write_template(folder, settings)
    write_run_qm(folder)


def write_run_qm(folder: Path) -> None:
    """Another interface's script is kept as runQM.sh.orig."""
    script, kept = folder / RUN_QM, folder / f"{RUN_QM}.orig"
    if script.exists() and b"ase_excited.resident" not in script.read_bytes():
        while kept.exists():
            kept = kept.with_name(f"{kept.name}.orig")
        script.rename(kept)
    write_interface(RUN_QM, folder)
