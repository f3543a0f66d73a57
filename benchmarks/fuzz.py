"""Fuzzes the three parsers that read bytes from outside: the ring scanner, `.msg` text and CDR.

    pip install atheris
    python benchmarks/fuzz.py ring --cpu-seconds 600

It is not run in CI. An input that fails is written to the current folder; make it a test.
"""

import argparse
import os
import resource
import struct
import sys
import time
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["g1_flight_recorder.cdr", "g1_flight_recorder.bundle.records"]):
    from g1_flight_recorder.bundle.records import frame, scan
    from g1_flight_recorder.cdr.layout import NUMBER_CODES, DecodeError
    from g1_flight_recorder.cdr.schema import Schema

MEMORY_BYTES = 2 << 30
SEPARATOR = "\n" + "=" * 80 + "\n"
LENGTHS = ("", "", "", "[]", "[]", "[<=3]", "[1]", "[3]", "[999999999]")
WORDS = (*NUMBER_CODES, "string", "wstring", "a/A", "A", "a/msg/B", "[]", "[<=2]", "<=", SEPARATOR + "MSG: a/A\n")


def ring(data):
    """Whole records between any bytes, turned to any start, are all found, and nothing else is."""
    source, parts, written = atheris.FuzzedDataProvider(data), [], {}
    circular, turn = source.ConsumeBool(), source.ConsumeUInt(2)
    while source.remaining_bytes():
        kind, order = source.ConsumeIntInRange(0, 3), source.ConsumeUInt(source.PickValueInList([1, 8]))
        payload = source.ConsumeBytes(source.ConsumeIntInRange(0, 90))
        record = frame(7 if kind < 3 else 8, payload, order, 0, 1, 2, 3, 4, 0, 0, 0)
        if kind < 2:
            written.setdefault(order, []).append(payload)
        elif kind == 2:  # Torn: one byte differs, and the end may be missing.
            at = source.ConsumeIntInRange(4, 7)
            record = (record[:at] + bytes([record[at] ^ 1]) + record[at + 1 :])[: source.ConsumeIntInRange(8, 200)]
        parts.append(payload if kind == 3 and order % 2 else record)
    whole = b"".join(parts)
    turn = turn % len(whole) if whole and circular else 0
    found = scan(7, whole[turn:] + whole[:turn], circular=circular).records
    assert [record.order for record in found] == sorted(written)
    assert all(record.payload in written[record.order] for record in found)


def msg(data):
    """Any text is refused with DecodeError, or gives a type that can be asked about."""
    text = "".join(WORDS[byte - 128] if 128 <= byte < 128 + len(WORDS) else chr(byte) for byte in data)
    with suppress(DecodeError):
        _read(Schema("a/msg/Root", text), [b"\0\1\0\0" + bytes(64)])


def cdr(data):
    """Any bytes under any sound definition are refused with DecodeError, or read whole and by column."""
    source, parts = atheris.FuzzedDataProvider(data), []
    for level in range(3):
        kinds = [*NUMBER_CODES, "string", "wstring", *[f"T{deeper}" for deeper in range(level + 1, 3)] * 6]
        fields = range(source.ConsumeIntInRange(0, 3))
        lines = (f"{source.PickValueInList(kinds)}{source.PickValueInList(list(LENGTHS))} f{k}\n" for k in fields)
        parts.append((f"MSG: a/T{level}\n" if level else "") + "".join(lines))
    payloads = [
        struct.pack(">HH", source.ConsumeIntInRange(0, 2), 0) + source.ConsumeBytes(source.ConsumeIntInRange(0, 120))
        for _ in range(3)
    ]
    _read(Schema("a/msg/T0", SEPARATOR.join(parts)), payloads)


def _read(schema, payloads):
    columns = schema.columns(payloads)
    for payload in columns.payloads:
        schema.decode(payload)
    for name in schema.field_names[:3]:
        for path in (name, f"{name}[1]", f"{name}.f0", f"{name}[0].f1", f"{name}.f0[1]", f"{name}.f0.f0"):
            with suppress(DecodeError):
                schema.check_numbers(path)
            with suppress(DecodeError):
                assert len(columns[path]) == len(columns)
            with suppress(DecodeError):
                assert len(columns.text(path)) == len(columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=["ring", "msg", "cdr"])
    parser.add_argument("--cpu-seconds", type=float, default=600)
    options, for_libfuzzer = parser.parse_known_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    target, runs = globals()[options.target], 0

    def one(data):
        nonlocal runs
        runs, began = runs + 1, time.process_time()
        target(data)
        assert time.process_time() - began < 2, "a small input took seconds"
        if began > options.cpu_seconds:
            print(f"{options.target}: {runs} inputs in {began:.0f} s of CPU time, and none failed", flush=True)
            os._exit(0)

    atheris.Setup([sys.argv[0], "-max_len=1024", "-timeout=3600", *for_libfuzzer], one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
