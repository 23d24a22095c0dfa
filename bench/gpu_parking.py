"""Parking and resuming 16 GiB, beside NVIDIA's checkpoint calls as they are."""

from __future__ import annotations

import ctypes
import json
import subprocess
import time
from collections.abc import Callable

from gpu_work import HERE, Figures, compile_cuda

GIB = 16

Step = Callable[[], object]


class Job:
    def __init__(self, *launcher: str) -> None:
        command = [*launcher, "./parked", str(GIB)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.pid = int(self.process.stdout.readline().split()[1])

    def check(self) -> None:
        self.process.stdin.write(b"\n")
        assert self.process.stdout.readline() == b"intact\n"

    def end(self) -> None:
        self.process.stdin.close()
        assert self.process.wait() == 0


def timed_s(*steps: Step) -> float:
    began = time.perf_counter()
    for step in steps:
        step()
    return time.perf_counter() - began


def gpulease(*words: str) -> Callable[[], bytes]:
    return lambda: subprocess.check_output(["gpulease", *words])


def park_twice(name: str, job: Job, park: list[Step], resume: list[Step]) -> Figures:
    """The first time, the host's memory has yet to be faulted in."""
    for turn in ("first", "second"):
        yield f"{name}, {turn} time, out (s)", timed_s(*park)
        yield f"{name}, {turn} time, back (s)", timed_s(*resume, job.check)
    job.end()


def by_nvidia() -> Figures:
    job, driver = Job(), ctypes.CDLL("libcuda.so.1")

    def call(name: str) -> Callable[[], None]:
        def checked() -> None:
            assert (
                driver[f"cuCheckpointProcess{name}"](job.pid, ctypes.create_string_buffer(64)) == 0
            )

        return checked

    return park_twice(
        "NVIDIA", job, [call("Lock"), call("Checkpoint")], [call("Restore"), call("Unlock")]
    )


def by_gpulease() -> Figures:
    job = Job("gpulease", "run", "-q")
    name = json.loads(gpulease("status", "--json")())["leases"][0]["id"]
    return park_twice(
        "gpulease", job, [gpulease("park", "-q", name)], [gpulease("resume", "-q", name)]
    )


def waiter_start_s() -> float:
    """Beside a job that has never been parked, which is the slower case."""
    job = Job("gpulease", "run", "-q", "--preemptible")
    seconds = timed_s(gpulease("run", "-q", "true"))
    job.check()
    job.end()
    return seconds


def parking() -> Figures:
    compile_cuda(HERE / "parked.cu")
    yield from by_gpulease()
    yield "until a waiter starts (s)", waiter_start_s()
    yield from by_nvidia()
