"""Sets of environments as the bits of one integer.

For 4,096 environments, an operation on such a set is many times quicker than one call into NumPy, and a step
needs dozens of them.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

EnvSet: TypeAlias = int


def as_set(mask: NDArray[np.bool_]) -> EnvSet:
    """The places that a mask picks."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def members(envs: EnvSet) -> NDArray[np.intp]:
    """The places in a set, in order."""
    packed = np.frombuffer(envs.to_bytes((envs.bit_length() + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(bool).nonzero()[0]


class EnvCounts:
    """A whole number for each environment, from 0. It is kept as one set for each binary digit."""

    def __init__(self) -> None:
        self._digits: list[EnvSet] = []

    def __getitem__(self, env: int) -> int:
        return sum((digit >> env & 1) << place for place, digit in enumerate(self._digits))

    def increment(self, envs: EnvSet) -> None:
        """Add 1 for these environments."""
        for place, digit in enumerate(self._digits):
            self._digits[place], envs = digit ^ envs, digit & envs
            if not envs:
                return
        self._digits.append(envs)

    def assign(self, envs: EnvSet, value: int) -> None:
        """Give these environments one value."""
        others, digits = ~envs, self._digits + [0] * (value.bit_length() - len(self._digits))
        self._digits = [digit | envs if value >> place & 1 else digit & others for place, digit in enumerate(digits)]
