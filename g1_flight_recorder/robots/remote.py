"""The buttons of Unitree's remote, and chords of them such as "L2+B"."""

from __future__ import annotations

from g1_common.errors import G1Error

# A button's bit is its place here, in LowState.wireless_remote and in WirelessController.keys.
BUTTONS = ("R1", "L1", "start", "select", "R2", "L2", "F1", "F2", "A", "B", "X", "Y", "up", "right", "down", "left")

_BITS = {name.lower(): 1 << bit for bit, name in enumerate(BUTTONS)}


class ChordError(G1Error, ValueError):
    """A chord names no button, or one that the remote lacks."""


def chord_mask(chord: str) -> int:
    """The bits of a chord: 0x0220 for "L2+B". Case and spaces don't matter.

    A chord is held when `buttons & mask == mask`.
    """
    mask = 0
    for name in chord.split("+"):
        if name.strip().lower() not in _BITS:
            raise ChordError(f"expected buttons joined by +, such as L2+B, from: {', '.join(BUTTONS)}")
        mask |= _BITS[name.strip().lower()]
    return mask
