"""Files as users have them: perhaps compressed, from any system, with Fortran's numbers."""

import bz2
import gzip
import lzma
import math
import re
import zlib
from collections.abc import Generator
from pathlib import Path

from ase_excited.core.errors import InputError

MAX_TEXT_BYTES = 1 << 30
MAX_EXPANSION = 200  # times its own size that an archive may unpack to, beyond SMALL_BYTES
SMALL_BYTES = 128 << 20
_CHUNK_BYTES = 1 << 20
_OPENERS = {".xz": lzma.open, ".gz": gzip.open, ".bz2": bz2.open}
# 1.0D-3, and 1.0-100: Fortran drops the letter to make room for a third digit.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])(?:[dD](?=[-+]?\d)|(?=[-+]\d{3}$))")


class CutShortError(InputError):
    """A compressed file ends early. What was read before this error is sound."""


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def plain_name(path: Path) -> str:
    """The file's name in lower case, without the suffix of its compression."""
    return (path.stem if is_compressed(path) else path.name).lower()


def sibling(path: Path, name: str) -> Path | None:
    """The file of that name in any case, perhaps compressed, beside `path`; itself if it fits."""
    if plain_name(path) == name.lower():
        return path
    found = (other for other in path.parent.iterdir() if plain_name(other) == name.lower())
    return min(filter(Path.is_file, found), default=None)


def unpacked_limit(path: str | Path, limit: int) -> int:
    """`limit`, or less for a file so small that no honest content would expand that far."""
    return min(limit, max(SMALL_BYTES, MAX_EXPANSION * Path(path).stat().st_size))


def read_chunks(path: str | Path, limit: int) -> Generator[bytes, None, None]:
    """The content in pieces, unpacked if the name ends in .xz, .gz or .bz2; `limit` is in bytes."""
    path = Path(path)
    too_large = InputError(f"{path} holds over {limit:,} bytes, which is its limit.")
    if path.stat().st_size > limit:
        raise too_large
    size = 0
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:  # type: ignore[operator]
        try:
            while chunk := stream.read1(_CHUNK_BYTES):
                size += len(chunk)
                if size > limit:
                    raise too_large
                yield chunk
        except EOFError:
            raise CutShortError(f"{path} is cut short. Copy or pack it again.") from None
        except (OSError, lzma.LZMAError, zlib.error) as error:
            raise InputError(f"{path} is damaged ({error}). Copy or pack it again.") from None


def read_bytes(path: str | Path, limit: int) -> bytes:
    return b"".join(read_chunks(path, unpacked_limit(path, limit)))


def read_text(path: str | Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A UTF-8 file of at most `limit` bytes, without its BOM and with every line end as \\n."""
    text = read_bytes(path, limit).decode("utf-8-sig", "replace")
    if "\0" in text:
        raise InputError(f"{path} is binary or UTF-16, not plain text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def to_float(word: str) -> float:
    """A number in Python's or Fortran's spelling. Anything else raises a plain ValueError."""
    try:
        if "_" not in word:
            return float(word)
    except ValueError:
        pass
    try:
        return float(_FORTRAN_EXPONENT.sub("e", word.replace("−", "-").replace("_", "?")))
    except ValueError:
        raise ValueError(f"{word[:40]!r} is not a number such as -1.5 or 2.0E-3") from None


def finite_numbers(words: list[str], count: int) -> list[float]:
    """Exactly `count` finite numbers, or a plain ValueError."""
    values = [to_float(word) for word in words]
    if len(values) != count or not all(map(math.isfinite, values)):
        raise ValueError(f"expected {count} finite number(s), not {' '.join(words)[:60]!r}")
    return values
