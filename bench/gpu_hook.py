"""What the hook adds to CUDA's start, to kernel launches and to a training."""

from __future__ import annotations

import ctypes
import json
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable

from gpu_work import HERE, Figures

# cuInit varies by more than the hook takes, so this times what cuInit does for it: load and call.
START = """
import ctypes, os, time
ctypes.CDLL("libcuda.so.1")
began = time.perf_counter()
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
print(time.perf_counter() - began)
"""


def compare(name: str, pairs: int, work: Callable[[], object]) -> Figures:
    """Processes differ by far more than the hook takes, so it is switched off and on within one."""
    switch_hook = ctypes.CDLL("./switch.so").switch_hook
    switch_hook.restype = ctypes.c_bool
    work()
    ratios = []
    for _ in range(pairs):
        seconds = [timeit.timeit(work, number=1)]
        assert switch_hook()
        seconds += timeit.repeat(work, number=1, repeat=2)
        assert switch_hook()
        seconds.append(timeit.timeit(work, number=1))
        ratios.append((seconds[0] + seconds[3]) / (seconds[1] + seconds[2]))
    quartiles = ("lower quartile", "median", "upper quartile")
    for quartile, ratio in zip(quartiles, statistics.quantiles(ratios)):
        yield f"the hook's cost to {name}, {quartile} (%)", 100 * (ratio - 1)


def within_lease() -> Figures:
    import train

    yield from compare("launches", 200, ctypes.CDLL("./launches.so").launch_many)
    yield from compare("a training", 200, lambda: [train.step() for _ in range(5)])


def hook() -> Figures:
    run = ["gpulease", "run", "-q", "--vram", "8G", sys.executable]
    start_s = statistics.median(
        float(subprocess.check_output([*run, "-c", START])) for _ in range(9)
    )
    yield "loading and calling the hook (ms)", 1000 * start_s
    nvcc = ["nvcc", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
    cc = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{HERE}/../src", f"-I{HERE}/../include"]
    subprocess.run([*nvcc, "-o", "launches.so", HERE / "launches.cu"], check=True)
    subprocess.run([*cc, "-o", "switch.so", HERE / "hook_switch.c"], check=True)
    yield from json.loads(subprocess.check_output([*run, __file__])).items()


if __name__ == "__main__":
    print(json.dumps(dict(within_lease())))
