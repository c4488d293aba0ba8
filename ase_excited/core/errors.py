"""What can go wrong. The command line prints these as one sentence, without a traceback."""


class AseExcitedError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(AseExcitedError, ValueError):
    """A geometry, option or file cannot be used; the message gives the cause and the remedy."""

    @property
    def clause(self) -> str:
        """The message, to stand within another sentence."""
        return str(self)[:1].lower() + str(self)[1:].rstrip(".")


class ModelFileError(InputError):
    """A model file is missing, damaged, or newer than this release."""


class TrainingError(AseExcitedError, RuntimeError):
    """A fit failed although its input was acceptable."""


class UntrustedGeometryError(AseExcitedError, RuntimeError):
    """The model does not trust a geometry, and the caller asked to stop there."""


class UntrustedGeometryWarning(UserWarning):
    """The model does not trust a geometry, and the calculation goes on."""


def newer_format(path: object, kind: str, version: object, newest: int) -> str:
    """The message for a stored file of a later release."""
    return (
        f"{path} uses {kind} format {version}, but this release reads up to {newest}. "
        "Upgrade ase_excited to open it."
    )
