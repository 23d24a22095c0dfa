"""Finds double bookings in the log that simjob writes. Usage: overlap.py JOBS_LOG"""

from __future__ import annotations

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any


@dataclass
class Stay:
    """The time that one job is known to have spent on one GPU."""

    job: str
    kind: str
    promised_bytes: int
    total_bytes: int
    start_ns: int
    end_ns: int


def spans_on_gpu(
    start: dict[str, Any], end_ns: int, events: list[dict[str, Any]]
) -> Iterator[tuple[int, int]]:
    """A job's time, without that for which it was parked, as it may be before it logs its start."""
    since_ns: int | None = start["ns"]
    for event in events:
        if event["ns"] >= end_ns:
            break
        if event["event"] == "restoring":
            since_ns = max(event["ns"], start["ns"])
            continue
        if since_ns is not None and since_ns < event["ns"]:
            yield since_ns, event["ns"]
        since_ns = None
    if since_ns is not None:
        yield since_ns, end_ns


def read_stays(log: str) -> dict[str, list[Stay]]:
    """Each GPU's stays. A killed job's lasts until the last job that saw it alive started."""
    events = [json.loads(line) for line in log.split("\n")[:-1]]
    ends = {event["id"]: event["ns"] for event in events if event["event"] == "end"}
    starts = [event for event in events if event["event"] == "start"]

    moves = defaultdict(list)
    for event in events:
        if event["event"] in ("checkpointed", "restoring"):
            moves[event["pid"], event.get("tag")].append(event)

    last_seen: dict[int, int] = defaultdict(int)
    for start in starts:
        for job_id in [start["id"], *(other for gpu in start["gpus"] for other in gpu["beside"])]:
            last_seen[job_id] = max(last_seen[job_id], start["ns"])

    stays = defaultdict(list)
    for start in starts:
        end_ns = ends.get(start["id"], last_seen[start["id"]])
        spans = spans_on_gpu(start, end_ns, moves[start["pid"], start.get("tag")])
        for gpu, span in product(start["gpus"], spans):
            stays[gpu["uuid"]].append(
                Stay(
                    job=f"{start['name']} ({start['kind']}, pid {start['pid']})",
                    kind=start["kind"],
                    promised_bytes=start["promised_bytes"],
                    total_bytes=gpu["total_bytes"],
                    start_ns=span[0],
                    end_ns=span[1],
                )
            )
    return stays


def check_gpu(stays: list[Stay]) -> Iterator[str]:
    present: list[Stay] = []
    for stay in sorted(stays, key=lambda stay: stay.start_ns):
        if stay.kind == "outsider":
            continue
        present = [other for other in present if other.end_ns >= stay.start_ns]
        for other in present:
            if "whole" in (stay.kind, other.kind):
                yield f"{stay.job} started beside {other.job}"
        present.append(stay)
        promised_bytes = sum(other.promised_bytes for other in present)
        if promised_bytes > stay.total_bytes:
            yield f"{promised_bytes} of {stay.total_bytes} bytes promised when {stay.job} started"


def check(log: str) -> list[str]:
    """A line for each fault in the text of a log."""
    return [
        f"{uuid}: {fault}" for uuid, stays in read_stays(log).items() for fault in check_gpu(stays)
    ]


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    faults = check(Path(sys.argv[1]).read_text())
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
