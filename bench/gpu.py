"""Times gpulease on one real GPU, which must be idle. See scripts/bench."""

from __future__ import annotations

import argparse
import contextlib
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
from gpu_work import HERE, Figures, compile_cuda
from works import gaps_ms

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


def cold_start() -> Figures:
    smi = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv"]
    times: dict[str, list[float]] = {"gpulease run true": [], " ".join(smi): []}
    for _ in range(15):
        for command, samples in times.items():
            time.sleep(0.3)  # longer than a reading is reused
            samples.append(timed_s(*command.split()))
    for command, samples in times.items():
        yield f"{command} (ms)", 1000 * statistics.median(samples)


def hand_off() -> Figures:
    occupy = compile_cuda(HERE.parent / "tests/gpu/occupy.cu")
    together(16, "gpulease", "run", "-q", "bench-stamp", "stamps", occupy, 1, 0.2)
    gaps = gaps_ms(Path("stamps"))
    yield "hand-off, median (ms)", statistics.median(gaps)
    yield "hand-off, worst (ms)", max(gaps)


def small_kernels() -> Figures:
    kernels = compile_cuda(HERE / "kernels.cu")
    for option in ("--share", "--mps"):
        outputs = together(8, "gpulease", "run", "-q", option, kernels, time.time() + 5, 3)
        yield f"8 programs, {option} (kernels in 3 s)", sum(map(int, outputs))


def compare_batches(name: str, tasks: str, *requests: str) -> Figures:
    """Each request starts with no history, in a state folder of its own."""
    for number, request in enumerate(requests):
        os.environ["GPULEASE_DIR"] = os.path.abspath(f"state-{number}")
        seconds = timed_s("gpulease", "batch", "-q", *request.split(), stdin=tasks)
        yield f"{name}, {request} (s)", seconds
    del os.environ["GPULEASE_DIR"]


def trainings() -> Figures:
    tasks = f"{sys.executable} {HERE / 'train.py'} {TRAINING_STEPS}\n" * 12
    timed_s(sys.executable, HERE / "train.py", 300)  # fills the caches
    yield from compare_batches(
        "12 trainings", tasks, "--vram auto", "--vram 5G", "--vram auto --mps", "--gpus 1"
    )


def large_tasks() -> Figures:
    tasks = f"{compile_cuda(HERE / 'saturate.cu')} 100\n" * 6
    yield from compare_batches("6 tasks that fill the GPU", tasks, "--gpus 1", "--vram auto")


WORKS: dict[str, Callable[[], Figures]] = {
    "cold": cold_start,
    "handoff": hand_off,
    "kernels": small_kernels,
    "trainings": trainings,
    "large": large_tasks,
    "late": late,
    "hook": hook,
    "parking": parking,
}


def measure(work: Callable[[], Figures], rounds: int) -> None:
    """Prints the medians. A round takes minutes, so its own figures go to stderr as they come."""
    figures: dict[str, list[float]] = {}
    for round_ in range(1, rounds + 1):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for title, figure in work():
                print(f"  round {round_}: {title}: {figure:.2f}", file=sys.stderr)
                figures.setdefault(title, []).append(figure)
    for title, values in figures.items():
        print(f"{title}: {statistics.median(values):.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=", ".join(WORKS))
    parser.add_argument("--rounds", type=int, default=3, help="how often each runs (default: 3)")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - set(WORKS):
        parser.error(f"no such work: {', '.join(unknown)}")

    build = Path(os.environ.get("GPULEASE_BUILD", HERE.parent / "build")).resolve()
    os.environ["PATH"] = f"{build}/bin:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as bytecode:
        # Where PyTorch is installed without bytecode, every import would compile it again.
        os.environ.setdefault("PYTHONPYCACHEPREFIX", bytecode)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        for name in arguments.works or WORKS:
            measure(WORKS[name], arguments.rounds)


if __name__ == "__main__":
    main()
