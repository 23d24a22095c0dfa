"""--vram auto with the real driver."""

import sys

import pytest

# It takes the first size at once, and the second only later. Sizes are parts of the card.
TASK = """
import sys, time, cupy
total = cupy.cuda.runtime.memGetInfo()[1]
kept = []
for part in map(float, sys.argv[1:]):
    kept.append(cupy.cuda.alloc(int(part * total)))
    kept[-1].memset(1, kept[-1].mem.size)
    cupy.cuda.runtime.deviceSynchronize()
    time.sleep(0.3)
"""


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ([], ["0.007", "0.75", "0.3 0.4", "0.01 0.74", "0.3 0.45", "0.05", "0.2", "0.01 0.3"]),
        (["--mps"], ["0.007", "0.1 0.3"]),
    ],
    ids=["plain", "mps"],
)
def test_a_sweep_of_very_different_tasks_finishes_with_none_failed(gpu, options, sizes):
    (gpu.work_dir / "task.py").write_text(TASK)
    tasks = "".join(f"{sys.executable} task.py {parts}\n" for parts in sizes)
    result = gpu.run("batch", "--vram", "auto", *options, input=tasks, timeout_s=90)
    assert result.returncode == 0 and f"{len(sizes)} of {len(sizes)} tasks" in result.stderr, result
    print(len(gpu.history()), "leases;", result.stderr)
    assert all(line["peak_bytes"] <= line["vram_bytes"] for line in gpu.history())
