"""Twelve PyTorch jobs on one idle GPU, with and without --late.

Each job spends half of its time before CUDA, in `import torch`, and half holding the GPU: from its
first CUDA call to its exit. The best possible ratio is then 24/13, or 1.85.
"""

import itertools
import subprocess
import sys
import time
from typing import NamedTuple

from gpu_work import Figures

JOBS = 12

JOB = """
import sys, time
born = time.monotonic()
import torch
ready = time.monotonic()
matrix = torch.ones(4096, 4096, device="cuda")
start = time.monotonic()
(matrix @ matrix).sum().item()
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    (matrix @ matrix).sum().item()
print(ready - born, start, time.monotonic())
"""


class Series(NamedTuple):
    wall_s: float
    before_cuda_s: float  # of the average job


def run_series(count: int, work_s: float, *options: str) -> Series:
    """Submits the jobs at once. Exits if one fails, or if two had the GPU at the same time."""
    command = ["gpulease", "run", "-q", "--on", "0", *options, "--"]
    command += [sys.executable, "-c", JOB, str(work_s)]
    began = time.monotonic()
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(count)]
    rows = [[float(word) for word in job.communicate()[0].split()] for job in jobs]
    wall_s = time.monotonic() - began
    if any(job.returncode for job in jobs):
        sys.exit("a job failed")
    spans = sorted(row[1:] for row in rows)
    if any(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans)):
        sys.exit("two jobs had the GPU at once")
    return Series(wall_s, sum(row[0] for row in rows) / count)


def late() -> Figures:
    run_series(1, 0)  # warms the caches
    bare = run_series(1, 0)
    work_s = max(0, 2 * bare.before_cuda_s - bare.wall_s)
    with_late, plain = run_series(JOBS, work_s, "--late"), run_series(JOBS, work_s)
    yield "12 jobs, share before CUDA (%)", 100 * JOBS * plain.before_cuda_s / plain.wall_s
    yield "12 jobs, plain (s)", plain.wall_s
    yield "12 jobs, --late (s)", with_late.wall_s
