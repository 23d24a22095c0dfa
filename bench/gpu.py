"""Times gpulease on one real GPU, which must be idle. See scripts/bench."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gpu_hook import hook
from gpu_late import late
from gpu_parking import parking
from works import gaps_ms

HERE = Path(__file__).resolve().parent
TRAINING_STEPS = 4000


def timed_s(*command: object, stdin: str = "") -> float:
    began = time.perf_counter()
    words = [str(word) for word in command]
    subprocess.run(words, input=stdin, text=True, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def together(count: int, *command: object) -> list[str]:
    words = [str(word) for word in command]
    jobs = [subprocess.Popen(words, stdout=subprocess.PIPE, text=True) for _ in range(count)]
    outputs = [job.communicate()[0] for job in jobs]
    assert not any(job.returncode for job in jobs), outputs
    return outputs


def compile_cuda(source: Path) -> str:
    subprocess.run(["nvcc", "-arch=native", "-O2", "-o", source.stem, source], check=True)
    return f"./{source.stem}"


def cold_start() -> None:
    smi = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv"]
    times: dict[str, list[float]] = {"gpulease run true": [], " ".join(smi): []}
    for _ in range(15):
        for command, samples in times.items():
            time.sleep(0.3)  # longer than a reading is reused
            samples.append(timed_s(*command.split()))
    for command, samples in times.items():
        print(f"{command}: {1000 * statistics.median(samples):.1f} ms")


def hand_off() -> None:
    occupy = compile_cuda(HERE.parent / "tests/gpu/occupy.cu")
    together(16, "gpulease", "run", "-q", "bench-stamp", "stamps", occupy, 1, 0.2)
    gaps = gaps_ms(Path("stamps"))
    print(f"hand-off: median {statistics.median(gaps):.2f} ms, worst {max(gaps):.2f} ms")


def small_kernels() -> None:
    kernels = compile_cuda(HERE / "kernels.cu")
    counts = {}
    for option in ("--share", "--mps"):
        outputs = together(8, "gpulease", "run", "-q", option, kernels, time.time() + 5, 3)
        counts[option] = sum(map(int, outputs))
        ratio = counts[option] / counts["--share"]
        print(f"8 programs of small kernels, {option}: {counts[option]} in 3 s, {ratio:.1f} x")


def compare_batches(name: str, tasks: str, *requests: str) -> None:
    """Each request starts with no history, in a state folder of its own."""
    seconds = []
    for number, request in enumerate(requests):
        os.environ["GPULEASE_DIR"] = os.path.abspath(f"state-{number}")
        seconds.append(timed_s("gpulease", "batch", "-q", *request.split(), stdin=tasks))
        print(
            f"{name}, batch {request}: {seconds[-1]:.1f} s, {seconds[-1] / seconds[0]:.2f} x",
            flush=True,
        )
    del os.environ["GPULEASE_DIR"]


def trainings() -> None:
    tasks = f"{sys.executable} {HERE / 'train.py'} {TRAINING_STEPS}\n" * 12
    timed_s(sys.executable, HERE / "train.py", 300)  # fills the caches
    compare_batches(
        "12 trainings", tasks, "--vram auto", "--vram 5G", "--vram auto --mps", "--gpus 1"
    )


def large_tasks() -> None:
    tasks = f"{compile_cuda(HERE / 'saturate.cu')} 100\n" * 6
    compare_batches("6 tasks that fill the GPU", tasks, "--gpus 1", "--vram auto")


WORKS: dict[str, Callable[[], None]] = {
    "cold": cold_start,
    "handoff": hand_off,
    "kernels": small_kernels,
    "trainings": trainings,
    "large": large_tasks,
    "late": late,
    "hook": hook,
    "parking": parking,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=", ".join(WORKS))
    build = Path(os.environ.get("GPULEASE_BUILD", HERE.parent / "build")).resolve()
    os.environ["PATH"] = f"{build}/bin:{os.environ['PATH']}"
    for name in parser.parse_args().works or WORKS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            # Where PyTorch is installed without bytecode, every import would compile it again.
            os.environ.setdefault("PYTHONPYCACHEPREFIX", folder)
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
            WORKS[name]()


if __name__ == "__main__":
    main()
