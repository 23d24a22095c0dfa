"""Parking and resuming 16 GiB, beside NVIDIA's checkpoint calls as they are."""

from __future__ import annotations

import ctypes
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

GIB = 16
ROUNDS = 3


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


def timed_s(*steps: Callable[[], object]) -> float:
    began = time.perf_counter()
    for step in steps:
        step()
    return time.perf_counter() - began


def gpulease(*words: str) -> Callable[[], bytes]:
    return lambda: subprocess.check_output(["gpulease", *words])


def by_nvidia() -> list[tuple[float, float]]:
    job, driver = Job(), ctypes.CDLL("libcuda.so.1")

    def call(name: str) -> Callable[[], None]:
        def checked() -> None:
            assert (
                driver[f"cuCheckpointProcess{name}"](job.pid, ctypes.create_string_buffer(64)) == 0
            )

        return checked

    times = [
        (
            timed_s(call("Lock"), call("Checkpoint")),
            timed_s(call("Restore"), call("Unlock"), job.check),
        )
        for _ in range(ROUNDS)
    ]
    job.end()
    return times


def by_gpulease() -> list[tuple[float, float]]:
    job = Job("gpulease", "run", "-q")
    name = json.loads(gpulease("status", "--json")())["leases"][0]["id"]
    times = [
        (timed_s(gpulease("park", "-q", name)), timed_s(gpulease("resume", "-q", name), job.check))
        for _ in range(ROUNDS)
    ]
    job.end()
    return times


def waiter_start_s() -> float:
    """Each time a job that has never been parked, which is the slower case."""
    job = Job("gpulease", "run", "-q", "--preemptible")
    seconds = timed_s(gpulease("run", "-q", "true"))
    job.check()
    job.end()
    return seconds


def report(name: str, times: list[tuple[float, float]]) -> float:
    out_s, back_s = map(statistics.median, zip(*times))
    rates = " and ".join(f"{GIB * 1.0737 / seconds:.1f}" for seconds in (out_s, back_s))
    rounds = ", ".join(f"{out:.2f} + {back:.2f}" for out, back in times)
    print(f"{name}: {out_s:.2f} s out, {back_s:.2f} s back, {rates} GB/s ({rounds})", flush=True)
    return out_s + back_s


def parking() -> None:
    subprocess.run(
        ["nvcc", "-arch=native", "-o", "parked", Path(__file__).with_name("parked.cu")], check=True
    )
    own_s = report("gpulease", by_gpulease())
    starts = [waiter_start_s() for _ in range(ROUNDS)]
    print(f"a waiter starts after {statistics.median(starts):.2f} s (at most {max(starts):.2f})")
    print(f"{report('NVIDIA', by_nvidia()) / own_s:.1f} x as fast")
