"""Chords on Unitree's remote."""

import pytest

from g1_flight_recorder.robots.remote import ChordError, chord_mask


@pytest.mark.parametrize(
    ("chord", "mask"), [("L2+B", 0x0220), (" b + l2 ", 0x0220), ("Select", 0x0008), ("left", 0x8000)]
)
def test_a_chord_gives_unitrees_bits(chord, mask):
    assert chord_mask(chord) == mask


@pytest.mark.parametrize("chord", ["", "L2+", "L3", "L2 B"])
def test_a_bad_chord_lists_the_buttons(chord):
    with pytest.raises(ChordError, match="R1, L1, start"):
        chord_mask(chord)
