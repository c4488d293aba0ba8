"""Numbers that stand at the same bytes of many texts, converted by array arithmetic."""

import re
from collections.abc import Sequence

import numpy as np

from ase_excited.core.arrays import Array

# A number as SHARC writes it, with a byte on either side: the least and the most of each byte.
_LOW = np.frombuffer(b"\t 0.0000000000000E+000\t", np.uint8)
_HIGH = np.frombuffer(b" -9.9999999999999E-199 ", np.uint8)
_SIGNS = [1, 18]
_DECIMALS = 13
_NUMBER = re.compile(rb"-?\d\.\d{13}E[-+]\d{3}")
# The first seven digits, the last seven and the exponent: each is exact in single precision.
_WEIGHTS = np.zeros((len(_LOW), 3), np.float32)
_WEIGHTS[[2, *range(4, 10)], 0] = _WEIGHTS[10:17, 1] = 10 ** np.arange(6, -1, -1)
_WEIGHTS[19:22, 2] = 100, 10, 1
_POWERS = np.array([float(10**power) for power in range(200 + _DECIMALS)])


class FixedColumns:
    """The words of `sample` with the indices `wanted`, for texts that share its words `marks`."""

    def __init__(self, sample: bytes, wanted: Array, marks: list[int]) -> None:
        self.size = len(sample)
        text = np.frombuffer(b" " + sample + b" ", np.uint8)
        blank = (text == ord(" ")) | ((text >= ord("\t")) & (text <= ord("\r")))
        starts, ends = np.flatnonzero(np.diff(blank)).reshape(-1, 2).T
        spans = zip(starts[wanted].tolist(), ends[wanted].tolist(), strict=True)
        self._regular = np.array([bool(_NUMBER.fullmatch(sample, *span)) for span in spans])
        self._regular &= ends[wanted] >= len(_LOW) - 1
        self._windows = ends[wanted[self._regular]] + 1 - len(_LOW)
        # The others, such as integers, are set flush right and may grow to the left.
        others = wanted[~self._regular]
        before = np.r_[0, ends][others]
        self._others = list(map(slice, before.tolist(), ends[others].tolist()))
        self._fixed = np.r_[starts[marks], before, ends[others]]
        self._expected = text[self._fixed + 1]

    def read(self, texts: Sequence[bytes]) -> Array | None:
        """The numbers (F, K) of texts of our `size`; None if any is not laid out as the sample."""
        padded = b" ".join([*texts, b""])
        rows = np.frombuffer(padded, np.uint8).reshape(len(texts), self.size + 1)
        if (rows[:, self._fixed] != self._expected).any():
            return None
        table = np.empty((len(texts), len(self._regular)))
        try:
            table[:, ~self._regular] = [[float(text[s]) for s in self._others] for text in texts]
        except ValueError:
            return None
        shape = len(texts), self.size + 2 - len(_LOW)
        windows: Array = np.ndarray(shape, f"V{len(_LOW)}", padded, strides=(self.size + 1, 1))
        if (values := _convert(np.ascontiguousarray(windows[:, self._windows]))) is None:
            return None
        table[:, self._regular] = values
        return table


def _convert(fields: Array) -> Array | None:
    """(F, K) fields as numbers: exactly those of `float` from 1e-9 up, else within a rounding."""
    count = fields.shape[1]
    digits = fields.view(np.uint8) - np.tile(_LOW, count)
    if (digits > np.tile(_HIGH - _LOW, count)).any():
        return None
    digits = digits.reshape(-1, len(_LOW))
    signs = digits.T[_SIGNS]
    minus = signs == (_HIGH - _LOW)[_SIGNS, None]
    if (minus != (signs > 0)).any():
        return None
    negative, falling = minus
    upper, lower, exponent = (digits.astype(np.float32) @ _WEIGHTS).T.astype(float, order="C")
    whole = 1e7 * upper + lower
    power = np.where(falling, -exponent, exponent).astype(int) - _DECIMALS
    scale = _POWERS[np.abs(power)]
    values = np.where(power < 0, whole / scale, whole * scale)
    return np.where(negative, -values, values).reshape(fields.shape)
