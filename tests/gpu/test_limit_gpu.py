"""The hook with the real driver: the memory limit, confinement, and NVIDIA's own tools."""

import os
import subprocess
import sys
from collections import Counter

import pytest
from rig import until

LIMIT_MIB = 4096

FILL = """
import sys
{prepare}
kept = []
try:
    while True:
        kept.append({allocate})
except {error} as error:
    assert "out of memory" in str(error).lower().replace("_", " "), error
    print(64 * len(kept), "out-of-memory", flush=True)
sys.stdin.read()
"""
TORCH = FILL.format(
    prepare="import torch",
    allocate="torch.empty(64 << 20, dtype=torch.uint8, device='cuda')",
    error="torch.OutOfMemoryError",
).replace('"out of memory" in', '"memory" in')
JAX = FILL.format(
    prepare="import jax, numpy",
    allocate="jax.device_put(numpy.ones(64 << 20, 'uint8')).block_until_ready()",
    error="jax.errors.JaxRuntimeError",
)
CUPY = FILL.format(
    prepare="import cupy; cupy.get_default_memory_pool().set_limit(0)",
    allocate="cupy.empty(64 << 20, 'uint8')",
    error="cupy.cuda.memory.OutOfMemoryError",
)
NUMBA = FILL.format(
    prepare="from numba import cuda",
    allocate="cuda.device_array(64 << 20, 'uint8')",
    error="Exception",
)


def python(code, **variables):
    return [
        "env",
        *(f"{name}={value}" for name, value in variables.items()),
        sys.executable,
        "-c",
        code,
    ]


def mib_by_job(gpu, jobs):
    owners = {pid: name for name, job in jobs.items() for pid in job.descendants()}
    used = Counter()
    for pid, mib in gpu.smi("compute-apps=pid,used_memory"):
        used[owners.get(int(pid))] += int(mib)
    return used


def test_every_way_to_allocate_stops_at_the_limit_and_a_neighbour_is_unharmed(gpu):
    fill = gpu.compile("fill.cu", "-lcuda")
    commands = {way: [fill, way] for way in ("malloc", "pool", "array", "graph", "vmm")} | {
        "torch": python(TORCH),
        "expandable": python(TORCH, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"),
        "async": python(TORCH, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync"),
        "jax": python(JAX),
        "cupy": python(CUPY),
        "numba": python(NUMBA),
        "four": ["sh", "-c", f"exec 3<&0; for i in 1 2 3 4; do {fill} malloc <&3 & done; wait"],
    }
    jobs = {
        name: gpu.start("run", "--vram", "4G", "--", *command, stdin=subprocess.PIPE)
        for name, command in commands.items()
    }
    most = Counter()

    def all_are_full():
        most.update(mib_by_job(gpu, jobs) - most)
        assert all(job.running for job in jobs.values()), [
            j for j in jobs.values() if not j.running
        ]
        return all(
            job.stdout.count("\n") == (4 if name == "four" else 1) for name, job in jobs.items()
        )

    until(all_are_full, lambda: str(jobs), timeout_s=120)
    all_are_full()
    print("MiB by NVML:", dict(most))
    assert all(set(job.stdout.split()[1::2]) == {"out-of-memory"} for job in jobs.values()), jobs
    assert all(LIMIT_MIB / 2 < most[name] <= LIMIT_MIB for name in jobs)
    status = gpu.status()
    assert all(lease["limited"] for lease in status["leases"]), status["leases"]

    rest_mib = (status["gpus"][0]["total_bytes"] >> 20) - len(jobs) * LIMIT_MIB - 1024
    occupy = [gpu.compile("occupy.cu"), (rest_mib - 600) / 1024, 0]
    assert gpu.run("run", "--wait", 0, "--vram", f"{rest_mib}M", *occupy).returncode == 0
    for job in jobs.values():
        job.popen.stdin.close()
    assert [job.wait() for job in jobs.values()] == [0] * len(jobs)


TRIMS = """
import torch
for step in range(1, 12):
    assert torch.ones(step << 28, dtype=torch.uint8, device="cuda")[-1].item() == 1
assert torch.cuda.memory_stats()["num_alloc_retries"]
"""
STRAYS = """
import os
os.environ["CUDA_VISIBLE_DEVICES"] = "3"
import torch
assert torch.cuda.is_available()
model = torch.nn.Linear(8, 1).cuda()
model(torch.ones(4, 8, device="cuda")).sum().backward()
assert model.bias.grad.item() == 4 and torch.cuda.device_count() == 1
"""
PROFILES = """
import torch
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
    torch.ones(8, device="cuda").sum().item()
assert any(event.device_type == torch.autograd.DeviceType.CUDA for event in trace.events())
"""
READS_VARIABLE = """
import os, torch
assert torch.cuda.device_count() == 1
torch.ones(1, device="cuda")
assert int(os.environ["CUDA_VISIBLE_DEVICES"]) >= 0 and torch.cuda.utilization() >= 0
"""


def test_pytorch_trims_its_cache_and_stays_on_its_lease(gpu):
    run = ["run", "--vram", "4G"]
    jobs = [gpu.start(*run, *python(code)) for code in (TRIMS, STRAYS, PROFILES)]
    jobs.append(gpu.start(*run, "--late", *python(READS_VARIABLE)))
    assert [job.wait(90) for job in jobs] == [0] * len(jobs), jobs
    assert "would leave its lease" in jobs[1].stderr


def test_the_limit_holds_under_mps(gpu):
    job = gpu.run(
        "run", "--mps", "--vram", "4G", gpu.compile("fill.cu", "-lcuda"), "malloc", timeout_s=60
    )
    assert job.returncode == 0 and 2048 < int(job.stdout.split()[0]) <= LIMIT_MIB, job


def test_before_its_grant_a_late_job_has_no_gpu_without_the_hook(gpu):
    occupy = gpu.compile("occupy.cu")
    result = gpu.run("run", "--late", "env", "-u", "CUDA_INJECTION64_PATH", occupy, 0.1, 0)
    assert result.returncode and "start" not in result.stdout, result


@pytest.mark.parametrize(
    ("tool", "word"),
    [
        ("ncu --clock-control none --metrics launch__grid_size", "Connected to process"),
        ("compute-sanitizer", "ERROR SUMMARY: 0 errors"),
        ("cuda-gdb -q -batch -ex run --args", "exited normally"),
    ],
)
def test_nvidias_tools_work_from_a_script(gpu, tool, word):
    line = f"{tool} {gpu.compile('occupy.cu')} 0.1 0"
    result = gpu.run("run", "--vram", "8G", "sh", "-c", f"{line}; exit $?", timeout_s=60)
    assert word in result.stdout and "start" in result.stdout, (result, result.stdout)


def test_a_program_built_with_asan_is_limited(gpu):
    program = gpu.work_dir / "asan"
    source = os.path.join(os.path.dirname(__file__), "fill.cu")
    compiled = gpu.execute(
        "nvcc", "-Xcompiler=-fsanitize=address", "-o", program, source, "-lcuda", timeout_s=60
    )
    assert compiled.returncode == 0, compiled
    asan = {"ASAN_OPTIONS": "protect_shadow_gap=0:detect_leaks=0"}
    result = gpu.run("run", "--vram", "4G", program, "malloc", env=asan)
    assert result.returncode == 0 and 2048 < int(result.stdout.split()[0]) < LIMIT_MIB, result
