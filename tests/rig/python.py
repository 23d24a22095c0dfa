"""Python programs that use the package, or CUDA, on a machine."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

from .build import TESTS
from .machine import Machine
from .process import Process, until

# GPULEASE_PYTHON names another interpreter to try the package with.
PYTHON = os.environ.get("GPULEASE_PYTHON", sys.executable)

PRELUDE = '''
import ctypes, os, subprocess, sys, uuid

def cuda():
    """Starts CUDA, and returns the UUIDs of the GPUs that it shows."""
    driver, count, raw = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [f"GPU-{uuid.UUID(bytes=raw.raw)}" for i in range(count.value)
            if driver.cuDeviceGetUuid(raw, i) == 0]

def try_allocate(ordinal, gib):
    """Returns a function that frees the memory, or None if there is too little."""
    driver, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    assert cuda() and driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), ordinal) == 0
    driver.cuCtxSetCurrent(context)
    error = driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(gib << 30))
    assert error in (0, 2), error
    return None if error else lambda: driver.cuMemFree_v2(address)

def allocate(ordinal, gib):
    free = try_allocate(ordinal, gib)
    assert free, "out of memory"
    return free

def memory_info():
    """The free and the total bytes of the GPU that was last allocated from."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(*map(ctypes.byref, (free, total))) == 0
    return free.value, total.value

def launch(milliseconds=0):
    """Starts a kernel that runs for so long. Like every call, it blocks while the job is parked."""
    assert ctypes.CDLL("libcuda.so.1").cuLaunchKernel(None, milliseconds) == 0

def pause(word):
    """Prints the word, and waits for a line of input."""
    print(word, flush=True)
    sys.stdin.readline()
'''


@functools.cache
def _sanitizer(build: Path) -> dict[str, str]:
    """A library built with ASan loads into Python only after ASan's own."""
    linked = subprocess.check_output(["ldd", build / "lib/libgpulease.so.0"], text=True)
    runtime = re.search(r"/\S+/libasan\.so\S*", linked)
    return {"LD_PRELOAD": runtime[0], "ASAN_OPTIONS": "detect_leaks=0"} if runtime else {}


def python_env(machine: Machine) -> dict[str, str]:
    return {"PYTHONPATH": str(TESTS.parent / "python"), **_sanitizer(machine.build)}


class Script:
    """A running program that has PRELUDE's helpers, under any launcher."""

    def __init__(self, machine: Machine, code: str, *launcher: object, **options: Any) -> None:
        options["env"] = python_env(machine) | options.get("env", {})
        source = PRELUDE + textwrap.dedent(code)
        self.process: Process = machine.spawn(
            *launcher, PYTHON, "-u", "-c", source, stdin=subprocess.PIPE, **options
        )

    def wait_for(self, word: str) -> None:
        def printed() -> bool:
            failed = self.process.returncode
            found = word in self.process.stdout.split()
            assert found or not failed, self.process.stderr
            return found

        until(printed, lambda: f"'{word}' after {self.process.stdout!r}, {self.process.stderr!r}")

    def resume(self) -> None:
        """Ends one pause."""
        assert self.process.popen.stdin
        os.write(self.process.popen.stdin.fileno(), b"\n")

    def finish(self, status: int = 0) -> list[str]:
        """Ends all pauses, and returns the words that the program has printed."""
        assert self.process.popen.stdin
        self.process.popen.stdin.close()
        assert self.process.wait() == status, self.process.stderr
        return self.process.stdout.split()
