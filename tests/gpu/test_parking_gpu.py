"""Parking with the real driver and real frameworks."""

import subprocess
import sys

import pytest
from rig import until
from rig.parking import await_state, lease_of, park

# It says "ready", and then takes a step for each line of input.
STEPS = """
print("ready", flush=True)
for line in sys.stdin:
    print("step", step(), flush=True)
"""

TRAINING = """
import torch
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
layers = [torch.nn.Linear(512, 2048), torch.nn.Dropout(0.1), torch.nn.GELU(), torch.nn.Linear(2048, 10)]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(4096, 512), torch.randint(10, (4096,)))
loader = torch.utils.data.DataLoader(data, 64, num_workers=2, pin_memory=True, persistent_workers=True)
def step():
    losses = []
    for inputs, labels in [*loader] * 4:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs.cuda()), labels.cuda())
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return ",".join(map(float.hex, torch.stack(losses).tolist()))
step()
"""

COUNTERS = {
    "jax": """
import jax.numpy as jnp
state = [jnp.zeros(1 << 20)]
def step():
    state[0] += 1
    return int(state[0].min())
""",
    "cupy": """
import cupy
state = cupy.zeros(1 << 20)
def step():
    state[:] += 1
    return int(state.min())
""",
    "graph": """
import torch
state, graph = torch.zeros(1 << 20, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    state += 1
def step():
    graph.replay()
    return int(state.min())
""",
    "two": """
import subprocess, torch
code = "import torch; x = torch.zeros(9).cuda(); print(flush=True)\\nwhile True: input(); print(int(x.add_(1)[0]), flush=True)"
other = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0)
state = torch.zeros(1 << 20, device="cuda")
other.stdout.readline()
def step():
    other.stdin.write(b"\\n")
    return min(int(state.add_(1).min()), int(other.stdout.readline()))
""",
}
TENSOR = """
import torch
state = torch.zeros(1 << 30, device="cuda")
step = lambda: int(state.add_(1).min())
"""


def start(gpu, label, code, *request):
    command = [sys.executable, "-c", f"import sys\n{code}{STEPS}"]
    env = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    return gpu.start(
        "run", "--label", label, *request, "--", *command, stdin=subprocess.PIPE, env=env
    )


def await_output(job, word, count=1):
    def printed():
        assert job.running, job
        return job.stdout.count(word) >= count and job.stdout.endswith("\n")

    until(printed, lambda: f"{word} {count} from {job}", timeout_s=60)
    return job.stdout.split()[-1]


def tell(job):
    job.popen.stdin.write(b"\n")
    job.popen.stdin.flush()


def finish(*jobs):
    for job in jobs:
        job.popen.stdin.close()
    assert [job.wait() for job in jobs] == [0] * len(jobs), jobs


def test_a_training_that_is_parked_ten_times_has_the_same_losses(gpu):
    plain, parked = jobs = [
        start(gpu, name, TRAINING, "--vram", "4G") for name in ("plain", "parked")
    ]
    await_output(parked, "ready")
    for count in range(1, 11):
        tell(plain), tell(parked)
        assert gpu.run("resume", park(gpu, "parked")).returncode == 0
        assert await_output(parked, "step", count) == await_output(plain, "step", count)
        await_state(gpu, "running", "parked")
    finish(*jobs)


def test_other_frameworks_carry_on(gpu):
    jobs = {
        name: start(gpu, name, code, "--vram", "4G", "--preemptible")
        for name, code in COUNTERS.items()
    }
    for job in jobs.values():
        tell(job)
    assert [await_output(job, "step") for job in jobs.values()] == ["1"] * len(jobs)
    listing = gpu.run("run", "nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader")
    assert (listing.returncode, listing.stdout) == (0, ""), listing
    for job in jobs.values():
        tell(job)
    assert [await_output(job, "step", 2) for job in jobs.values()] == ["2"] * len(jobs)
    assert all("is parked" in job.stderr for job in jobs.values())
    finish(*jobs.values())


def test_a_notebook_gives_up_its_gpu_and_keeps_its_tensors(gpu):
    kernel_module = pytest.importorskip("rig.kernel", reason="needs ipykernel")
    with kernel_module.Kernel(gpu) as kernel:
        kernel.run("import gpulease; gpulease.use(idle='1.5s', label='worker')")
        assert kernel.run("import torch; x = torch.arange(1 << 27, device='cuda')") == ""
        kernel.start("import time\nfor _ in range(9): x[:1].add_(0); time.sleep(0.5)")
        assert gpu.run("run", "--wait", 3.5, "true").returncode == 75
        assert kernel.output() == "" and lease_of(gpu)["parked_ms"] == 0
        for first in (
            "",
            "torch.cuda.mem_get_info()",
            "torch.cuda.current_stream().query()",
            "assert not ctypes.CDLL('libcuda.so.1').cuDeviceGetAttribute(ctypes.create_string_buffer(4), 13, 0)",
            "ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2()",
        ):
            assert gpu.run("run", "true").returncode == 0
            assert lease_of(gpu)["parked"] and gpu.smi("compute-apps=pid") == []
            assert gpu.status()["queue"] == []
            assert str((1 << 27) - 1) in kernel.run(f"{first}\nprint(int(x[-1]))")


FILLS_WHEN_TOLD = """
import sys, cupy
cupy.zeros(1)
print("ready", flush=True)
input()
kept, size = [], 1 << 36
while size >= 1 << 21:
    try:
        kept.append(cupy.cuda.runtime.malloc(size))
    except cupy.cuda.runtime.CUDARuntimeError:
        size //= 2
print("full", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("moment", ["before", "during"])
def test_a_job_survives_an_outsider_that_fills_the_gpu(gpu, moment):
    job = start(gpu, "worker", TENSOR, "--share")
    await_output(job, "ready")
    outsider = gpu.spawn(sys.executable, "-c", FILLS_WHEN_TOLD, stdin=subprocess.PIPE)
    name = park(gpu)
    await_output(outsider, "ready")
    if moment == "during":
        gpu.run("resume", name)
    tell(outsider)
    await_output(outsider, "full")
    gpu.run("resume", name)
    tell(job)
    assert gpu.run("run", "--wait", 1, "true").returncode == 75
    print(moment, lease_of(gpu)["state"])
    finish(outsider)
    assert await_output(job, "step") == "1"
    finish(job)


IN_DOUBT = {
    "shared GPU memory": (TENSOR + "state.untyped_storage()._share_cuda_()", []),
    "managed memory": (
        "import cupy\nkept = cupy.cuda.malloc_managed(1 << 20)" + COUNTERS["cupy"],
        [],
    ),
    "profiler": (TENSOR + "torch.profiler.profile().start()", []),
}


@pytest.mark.parametrize("cases", [IN_DOUBT, {"MPS": (TENSOR, ["--mps"])}], ids=["plain", "mps"])
def test_jobs_in_doubt_run_on_with_the_reason_shown(gpu, cases):
    jobs = {
        why: start(gpu, why, code, "--vram", "8G", *more) for why, (code, more) in cases.items()
    }
    for why, job in jobs.items():
        await_output(job, "ready")
        refused = gpu.run("park", lease_of(gpu, why)["id"])
        assert refused.returncode == 125 and why in refused.stderr, refused
        assert why in lease_of(gpu, why)["cannot_park"]
        tell(job)
        assert await_output(job, "step") == "1"
    for job in jobs.values():
        job.popen.stdin.close()
        job.wait()
