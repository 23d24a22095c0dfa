"""Runs each libFuzzer target: briefly and seeded, or for minutes with GPULEASE_PROOF=long."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
EFFORT = ["-max_total_time=300"] if os.environ.get("GPULEASE_PROOF") == "long" else []
UUID = "GPU-abcd0100-1111-2222-3333-444455556666"
LEASE = {"v": 1, "id": "abcdefgh", "parent": None, "uid": 7, "label": "é\n", "gpus": [UUID]}
END = {"share": True, "queued_ms": 1, "started_ms": 2, "ended_ms": 3, "outcome": "exited"}
TASKS = "\ufeff# sweep\r\na --x 'b c' \\\n  d # e \\\n\n🚀 \"$f\"\r"

SEEDS = {
    "units": [
        "1.5 GiB",
        "1,5G",
        "1h30m",
        "2-12:00:30",
        "1:30:00",
        "2 days",
        "0.25",
        "abcdefgh",
        " ABCDe ",
        "abc",
        "zz" + " " * 70 + "x",
        "é\u202e\x1b",
    ],
    "gpu_list": ["0, 2 - 4", "3B:00.0,0000:3c:00.0", UUID, "abcd02 MIG-ab", "1:0"],
    "visible": ["0,1, 7", "0-3", "2,-1,2", f"{UUID},GPU-abcd02", "\xa00,\xa01"],
    "confine": ["0,1, 7", "3,3,x,1", "GPU-b,GPU-,MIG-a", "\xa01", "1f:s3,1\nGPU-a,GPU-b"],
    "command": [
        "serve\n--port=@PORT@\n@@PORT@PORT@",
        "a\n{}\n{-1/.}x{#}\n{2//}\n:::\nb/c.d\n\n:::+\ne\n'f",
        "env\nA=1\nsudo\n-u\nb\ndocker\ncompose\nrun\n-itd\n--gpus\nall\nc",
        "nice -n 1 sh -c 'tmux -L a ls \\; new' && screen -Logfile b -dm c | at now # d",
        "timeout 1 systemd-run -u a --scope b; pueue add c <<E",
    ],
    "driver_calls": [bytes([0, 1, 1, 2, 0, 1, 1, 2, 3, 9, 3, 1, 2, 0, 0, 2, 1, 1, 0, 0])],
    "request": [
        "vram=auto\nidle=1m\npreemptible=yes",
        "gpus=2-4\nvram=25%\nmps=no\nmin-cc=8.6",
        "on=0-2\nlabel=x\ntime=1h\nper-gpu=2",
        "time=1:30:00\npriority=-3\nlabel= a ",
    ],
    "record": [
        bytes([1, 40, 0, 1, 44, 0, 2, 68, 9]),
        bytes([2, 32, 2, 3, 85, 1, 0, 48, 1, 0]),
        bytes([1, 3, 0] * 160),
    ],
    "settings": [
        "[gpulease]\npreempt=fair\nidle=5m\nkeep = 1h ; why\nLeave-Free: 1\nmax_gpus_per_user=2\nmax_time=1d\n",
        'exclude_gpus = "0, 2-3"\nexclude_gpus=1\nignore_programs=a /b/c\nunexplained_memory=1G',
    ],
    "launcher": [
        "SLURM_LOCALID=1\nSLURM_STEP_ID=0\nSLURM_NODEID=3\nSLURM_STEP_TASKS_PER_NODE=2(x3),4",
        "OMPI_COMM_WORLD_LOCAL_RANK=0\nOMPI_COMM_WORLD_LOCAL_SIZE=2\nPMIX_NAMESPACE=a",
        "MPI_LOCALRANKID=1\nMPI_LOCALNRANKS=2\nPMI_RANK=3\nPMI_SIZE=4",
        "FLUX_TASK_LOCAL_ID=0\nFLUX_TASK_RANK=1\nFLUX_JOB_SIZE=2\nFLUX_JOB_NNODES=1",
    ],
    "history": [
        json.dumps(LEASE | END),
        "\n".join([json.dumps(LEASE | END, separators=(",", ":"))] * 2),
        json.dumps(LEASE | END | {"status": 1, "new": [{}, 1.5]}, ensure_ascii=False),
        json.dumps(LEASE | END | {"label": "a", "outcome": "lost", "ended_ms": None}),
    ],
    "task_list": [
        TASKS,
        TASKS.encode("utf-16-le"),
        TASKS.encode("utf-16-be"),
        "X=1\nf() { a; }\nsource e; b $(c) &\nwait\ncat <<E\nE\n",
    ],
}


def run(*command, **options):
    done = subprocess.run(
        command, check=False, capture_output=True, text=True, errors="replace", **options
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-5000:]


@pytest.fixture(scope="module")
def fuzzers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    settings = [
        "-DCMAKE_C_COMPILER=clang",
        "-DCMAKE_C_FLAGS_RELWITHDEBINFO=-O1 -gline-tables-only",
        "-DGPULEASE_SANITIZE=fuzzer-no-link,address,undefined",
    ]
    run("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *settings)
    run("ninja", "-C", folder, "fuzzers")
    return folder / "bin"


@pytest.mark.parametrize("target", sorted(path.stem for path in ROOT.glob("tests/fuzz/fuzz_*.c")))
def test_no_input_breaks_the_parser(fuzzers, target, tmp_path):
    for number, seed in enumerate(SEEDS[target.removeprefix("fuzz_")]):
        (tmp_path / str(number)).write_bytes(seed.encode() if isinstance(seed, str) else seed)
    effort = EFFORT or ["-seed=1", "-runs=20000"]
    run(fuzzers / target, *effort, "-max_len=512", "-timeout=30", tmp_path, cwd=tmp_path)
