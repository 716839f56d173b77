"""`loopx export` and `loopx import`."""

import sys

from loopx.cli.call import Answer, Call


def export(call: Call) -> Answer:
    """Stream the ledger as bytes, which neither the locale nor `printable` may alter."""
    stream, records = sys.stdout.buffer, (line.encode() for line in call.client.export())
    if call.as_json:
        opened = False
        for record in records:
            stream.write((b",\n" if opened else b"[\n") + record)
            opened = True
        stream.write(b"\n]\n" if opened else b"[]\n")
    else:
        stream.writelines(record + b"\n" for record in records)
    stream.flush()
    return Answer(None)


def import_file(call: Call) -> Answer:
    counts = call.client.import_file(call.args.file)
    parts = ", ".join(f"{name.replace('_', ' ')}: {number}" for name, number in counts.items())
    return Answer(counts, [f"Imported {call.args.file} ({parts}).", "See: loopx status"])
