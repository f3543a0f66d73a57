"""Payloads in one buffer read exactly as a list of them does."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from g1_flight_recorder.cdr import packed
from g1_flight_recorder.cdr.encode import encode, shipped_schema
from g1_flight_recorder.cdr.packed import Packed


def pack(payloads):
    """With a byte between them, so that none is aligned."""
    ends = np.cumsum([len(payload) + 1 for payload in payloads], dtype=np.int64)
    return Packed(b"".join(b"-" + each for each in payloads), ends - [len(each) for each in payloads], ends)


@given(st.lists(st.binary(max_size=20)), st.slices(10))
def test_it_is_indexed_and_sliced_as_a_list_is(payloads, part):
    found = pack(payloads)
    assert list(found) == [found[row] for row in range(-len(payloads), 0)] == payloads
    assert list(found[part]) == payloads[part]


@given(st.lists(st.one_of(st.none(), st.lists(st.floats(allow_nan=False), max_size=3)), max_size=12))
def test_columns_are_those_of_the_list_with_mixed_shapes_and_undecodable_messages(positions):
    kind = "sensor_msgs/JointState"
    payloads = [b"junk" if each is None else encode(kind, position=each, name=["a"] * len(each)) for each in positions]
    ours, plain = (shipped_schema(kind).columns(each) for each in (pack(payloads), payloads))
    np.testing.assert_array_equal(ours["position"], plain["position"])
    assert (ours.decodable, list(ours.payloads), ours.text("name")) == (
        plain.decodable,
        plain.payloads,
        plain.text("name"),
    )


def test_gathering_goes_on_across_blocks(monkeypatch):
    monkeypatch.setattr(packed, "BLOCK_BYTES", 8)
    found = pack([bytes(range(first, first + 6)) for first in range(7)])
    assert found.gather(np.array([4, 1])).tolist() == [[first + 4, first + 1] for first in range(7)]
