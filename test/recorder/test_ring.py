"""Laws of the ring, and of reading it back after any damage."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from g1_flight_recorder.bundle.records import HEADER_BYTES, frame, scan
from g1_flight_recorder.recorder.ring import Ring

pytestmark = pytest.mark.slow

SALT = 7
BATCHES = st.lists(st.lists(st.tuples(st.integers(0, 40), st.binary(max_size=150)), max_size=8), max_size=25)
CAPACITY = st.integers(HEADER_BYTES + 150, 2000)


def record(order, time_ns, payload, salt=SALT):
    return frame(salt, payload, order, 0, time_ns, 0, 0, 0, 0, 0, 0)


def filled(capacity, batches, hold_ns=10**9):
    """The ring after each batch, with its buffer and everything that it was ever given."""
    buffer, given_, now_ns = bytearray(capacity), [], 0
    ring = Ring(buffer)
    for batch in batches:
        first = len(given_)
        for step_ns, payload in batch:
            now_ns += step_ns
            given_.append((len(given_), now_ns, payload))
        ring.append([(0, entry[1]) for entry in given_[first:]], [record(*entry) for entry in given_[first:]])
        ring.expire((0, now_ns - hold_ns))
        yield ring, buffer, given_


def plain(found):
    return [(each.order, each.window_ns, each.payload) for each in found.records]


@given(CAPACITY, st.integers(1, 400), BATCHES)
def test_the_ring_holds_exactly_the_newest_records_within_both_bounds_in_order(capacity, hold_ns, batches):
    for ring, buffer, everything in filled(capacity, batches, hold_ns):
        expected, size = [], 0
        for entry in reversed(everything):
            size += HEADER_BYTES + len(entry[2])
            if size > capacity or entry[1] <= everything[-1][1] - hold_ns:
                break
            expected.insert(0, entry)
        blocks = ring.blocks(300)
        held = b"".join(part for block in blocks for part in block.parts)
        for block in blocks:
            assert [(0, time_ns) for _, time_ns, _ in plain(scan(SALT, b"".join(block.parts)))] == block.moments
        assert held == b"".join(record(*entry) for entry in expected)
        assert (len(buffer), len(ring), ring.used_bytes) == (capacity, len(expected), len(held))


@given(CAPACITY, BATCHES)
def test_the_file_alone_gives_back_what_the_ring_held(capacity, batches):
    for ring, buffer, everything in filled(capacity, batches):
        found = scan(SALT, bytes(buffer), circular=True)
        assert (plain(found), found.torn_at_end) == (everything[len(everything) - len(ring) :], 0)


@given(CAPACITY, BATCHES.filter(any), st.data())
def test_a_damaged_file_gives_only_records_that_were_written(capacity, batches, data):
    *_, (ring, buffer, everything) = filled(capacity, batches)
    start = data.draw(st.integers(0, capacity - 1))
    damage = data.draw(st.binary(min_size=1, max_size=20))[: capacity - start]
    buffer[start : start + len(damage)] = damage
    found = plain(scan(SALT, bytes(buffer), circular=True))
    assert set(found) <= set(everything)
    assert len(found) >= len(ring) - 2
    assert set(plain(scan(SALT, bytes(buffer[:start]), circular=True))) <= set(everything)


def test_a_record_that_a_kill_left_half_written_is_counted():
    found = scan(SALT, record(0, 1, b"whole") + record(1, 2, b"cut off")[:-3] + bytes(50))
    assert (plain(found), found.torn_at_end) == ([(0, 1, b"whole")], 1)


def test_records_of_another_run_are_not_read():
    assert plain(scan(SALT, record(5, 1, b"old", salt=8) + record(0, 2, b"new"))) == [(0, 2, b"new")]
