"""`ASE_EXCITED.template`: the model, and what to do where it is unsure."""

from dataclasses import dataclass, field
from pathlib import Path

from ase_excited.core.errors import InputError
from ase_excited.core.properties import QUANTITIES
from ase_excited.io.rows import Rows

TEMPLATE = "ASE_EXCITED.template"
ACTIONS = ("log", "stop", "fail")
MAX_BYTES = 100_000


@dataclass(slots=True)
class Settings:
    """models: bundled names or paths; untrusted: one of `ACTIONS`; thresholds: by quantity.

    `fallback` is the path of a reference method that answers for untrusted geometries.
    """

    models: list[str] = field(default_factory=list)
    untrusted: str = "log"
    thresholds: dict[str, float] = field(default_factory=dict)
    fallback: str | None = None


def read_settings(path: Path) -> Settings:
    """The settings in a template, which need not name a model."""
    rows, settings = Rows(path, MAX_BYTES), Settings()
    while rows:
        keyword, *words = (word.lower() for word in rows.take("a keyword"))
        if keyword == "model" and words:
            settings.models.append(_path(rows.line[len(keyword) :].strip()))
        elif keyword == "fallback" and words:
            settings.fallback = _path(rows.line[len(keyword) :].strip())
        elif keyword == "untrusted" and " ".join(words) in ACTIONS:
            settings.untrusted = words[0]
        elif keyword == "threshold" and words:
            if words[0] not in QUANTITIES:
                raise rows.error(f"a threshold is for one of {', '.join(QUANTITIES)}")
            (settings.thresholds[words[0]],) = rows.numbers(words[1:], 1)
            if settings.thresholds[words[0]] <= 0:
                raise rows.error("a threshold must be positive")
        else:
            raise rows.error(
                f"{rows.line[:100]!r} is none of 'model NAME_OR_PATH', 'fallback PATH', "
                f"'untrusted {'|'.join(ACTIONS)}' and 'threshold QUANTITY VALUE'"
            )
    return settings


def _path(text: str) -> str:
    """What stands between the outer quotes, or else before a comment."""
    if text[0] in "\"'" and text.count(text[0]) > 1:
        return text[1 : text.rindex(text[0])]
    return text.replace("\t#", " #").partition(" #")[0].rstrip()


def settings_in(folder: Path, models: list[str] | None = None, name: str = TEMPLATE) -> Settings:
    """The settings for requests in `folder`; `models` replaces those of its template."""
    path = folder / name
    settings = read_settings(path) if path.exists() else Settings()
    settings.models = models or settings.models
    if not settings.models:
        raise InputError(
            f"No model was given: write a line such as 'model ch2nh2' into {path}, or run "
            "ase-excited setup-sharc."
        )
    return settings


def settings_lines(settings: Settings) -> list[str]:
    """The lines that `read_settings` turns back into `settings`."""
    paths = [("model", model) for model in settings.models]
    paths += [("fallback", settings.fallback)] if settings.fallback else []
    for _, path in paths:
        if "\n" in path or "\r" in path:
            raise InputError(f"The path {path!r} holds a line break: rename it.")
    return [
        *(f'{keyword} "{path}"' for keyword, path in paths),
        f"untrusted {settings.untrusted}",
        *(f"threshold {name} {value}" for name, value in settings.thresholds.items()),
    ]
