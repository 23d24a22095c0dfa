"""What the hook adds to CUDA's start, to kernel launches and to a training."""

from __future__ import annotations

import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent

# cuInit varies by more than the hook takes, so this times what cuInit does for it: load and call.
START = """
import ctypes, os, time
ctypes.CDLL("libcuda.so.1")
began = time.perf_counter()
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
print(time.perf_counter() - began)
"""


def seconds_of(*command: object) -> float:
    words = ["gpulease", "run", "-q", "--vram", "8G", *map(str, command)]
    return float(subprocess.check_output(words))


def compare(name: str, rounds: int, *command: object) -> None:
    """Alternates, so that drift falls on both alike."""
    pairs = [(seconds_of(*command), seconds_of("--no-hook", *command)) for _ in range(rounds)]
    hooked, bare = (sorted(samples) for samples in zip(*pairs))
    print(
        f"{name}: {statistics.median(hooked):.5f} s with the hook ({hooked[0]:.5f} to "
        f"{hooked[-1]:.5f}), {statistics.median(bare):.5f} s without ({bare[0]:.5f} to {bare[-1]:.5f})"
    )


def hook() -> None:
    start_s = statistics.median(seconds_of(sys.executable, "-c", START) for _ in range(9))
    print(f"loading and calling the hook: {1000 * start_s:.2f} ms")
    subprocess.run(
        ["nvcc", "-arch=native", "-O2", "-o", "launches", HERE / "launches.cu"], check=True
    )
    compare("5,000 launches", 5, "./launches")
    compare("2,000 training steps", 3, sys.executable, HERE / "train.py", 2010)
