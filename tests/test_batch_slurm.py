"""gpulease batch across launched copies: a real Slurm on two nodes, Open MPI and MPICH."""

import signal

import pytest
from rig import until

BATCH = ["gpulease", "batch", "tasks.txt"]
ON_LOOPBACK = ["--mca", "oob_tcp_if_include", "lo"]
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", *ON_LOOPBACK, "-np", 3]
MPICH = ["mpirun.mpich", "-np", 3]


def nodes_used(slurm):
    return {slurm.node_of(gpu["uuid"]) for job in slurm.machine.starts() for gpu in job["gpus"]}


def test_a_batch_keeps_to_its_allocation(slurm, tasks):
    tasks.write(*tasks.quick("abcdef"))
    assert slurm.execute("srun", "--gres=gpu:1", *BATCH).returncode == 0
    assert tasks.started() == "abcdef"
    assert len({job["gpus"][0]["uuid"] for job in slurm.machine.starts()}) == 1


def test_a_job_with_no_gpu_is_refused(slurm, tasks):
    tasks.write(*tasks.quick("a"))
    result = slurm.execute("srun", *BATCH)
    assert result.returncode == 125
    assert "this Slurm job was given no GPU" in result.stderr


def test_a_batch_in_an_sbatch_script_runs_the_whole_list(slurm, tasks):
    tasks.write(*tasks.quick("abcd"))
    assert not slurm.execute("sbatch", "-n2", "--gres=gpu:2", "--wrap", " ".join(BATCH)).returncode
    until(lambda: not slurm.jobs())
    assert tasks.started() == "abcd"


def test_srun_divides_the_list_between_nodes(slurm, tasks):
    tasks.write(*tasks.gated("abcdefg"))
    srun = slurm.spawn("srun", "-N2", "--gres=gpu:2", *BATCH)
    tasks.wait_started("abcd")
    tasks.open_gate()
    assert srun.wait() == 0
    assert (tasks.started(), nodes_used(slurm)) == ("abcdefg", {"n1", "n2"})
    assert len(list(tasks.logs.glob("run-1/results-?-of-2.jsonl"))) == 2


def test_a_cancelled_srun_is_resumed_with_another_number_of_copies(slurm, tasks):
    tasks.write(*tasks.quick("ab"), *tasks.gated("cdefg"))
    srun = slurm.spawn("srun", "-N2", "--gres=gpu:2", *BATCH)
    tasks.wait_started("abcdef")
    slurm.execute("scancel", *slurm.jobs())
    assert srun.wait() != 0
    until(lambda: not slurm.jobs())
    tasks.open_gate()
    assert slurm.execute("srun", "-N2", "-n3", "--gres=gpu:2", *BATCH, "--resume").returncode == 0
    assert [r["task"] for r in tasks.results() if r["outcome"] == "ok"] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("mpirun", [OPEN_MPI, MPICH], ids=["openmpi", "mpich"])
def test_mpirun_divides_the_list_and_each_launch_is_one_run(slurm, tasks, mpirun):
    tasks.write(*tasks.quick("abcdefg"))
    for run in 1, 2:
        assert slurm.execute(*mpirun, *BATCH).returncode == 0
        assert [result["task"] for result in tasks.results(run)] == [1, 2, 3, 4, 5, 6, 7]
    assert slurm.execute(*BATCH, "--resume").returncode == 0
    assert tasks.started() == "aabbccddeeffgg"


def test_copies_refuse_a_list_that_only_one_would_get(slurm):
    result = slurm.execute(*MPICH, "gpulease", "batch")
    assert result.returncode != 0
    assert "must be a file that every copy can read" in result.stderr


def test_an_array_packs_its_gpus_and_gives_the_same_summary(slurm, tasks):
    tasks.write(*tasks.gated("abcdefgh"), "exit 3")
    options = ["--array", 2, "--vram", "30G", "--sbatch", "--gres=gpu:2 --comment 'two words'"]
    batch = slurm.spawn(*BATCH, "--slurm", *options)
    tasks.wait_started("abcdefgh")
    assert slurm.execute("squeue", "-ho", "%k").stdout.splitlines() == ["two words"] * 2
    tasks.open_gate()
    assert batch.wait() == 1
    assert nodes_used(slurm) == {"n1", "n2"}
    assert "task 9 exited with 3: exit 3" in batch.stderr
    assert "8 of 9 tasks succeeded, 1 failed" in batch.stderr


def test_ctrl_c_cancels_an_array_and_resume_finishes_it(slurm, tasks):
    tasks.write(*tasks.quick("ab"), *tasks.gated("cde"))
    batch = slurm.spawn(*BATCH, "--slurm", "--array", 2)
    tasks.wait_started("abcd")
    batch.signal_group(signal.SIGINT)
    assert batch.wait() == -signal.SIGINT
    until(lambda: not slurm.jobs())
    tasks.open_gate()
    assert slurm.execute(*BATCH, "--slurm", "--resume").returncode == 0
    assert [r["task"] for r in tasks.results() if r["outcome"] == "ok"] == [1, 2, 3, 4, 5]
    assert not (tasks.logs / "run-1/results-1-of-5.jsonl").exists()


def test_an_array_takes_a_grid_with_awkward_values(slurm, tasks):
    values = ["it's", "$HOME\n;"]
    batch = slurm.execute(*BATCH[:2], "--slurm", "--logs", "100%j", "printf", "%s", ":::", *values)
    assert batch.returncode == 0, batch
    logs = sorted(slurm.machine.work_dir.glob("100%j/run-1/tasks/*"))
    assert [log.read_text() for log in logs] == values


def test_an_array_whose_elements_cannot_lease_fails(slurm, tasks):
    tasks.write("true")
    batch = slurm.execute(*BATCH, "--slurm", "--model", "none")
    assert batch.returncode == 125
    assert "1 left for --resume" in batch.stderr
    assert "have the model" in next(tasks.logs.glob("run-1/slurm-*.out")).read_text()


def test_what_sbatch_refuses_is_passed_on(slurm, tasks):
    tasks.write("true")
    batch = slurm.execute(*BATCH, "--slurm", "--sbatch=--partition=none")
    assert batch.returncode == 125
    assert "invalid partition" in batch.stderr


@pytest.mark.parametrize(
    ("options", "last_gres"),
    [
        ("--time=10", "--gres=gpu:1"),
        ("--gres=tmpdisk:10G", "--gres=tmpdisk:10G,gpu:1"),
        ("--gres gpumem:10G", "--gres=gpumem:10G,gpu:1"),
        ("--gres=gpu:2 --gres=tmpdisk:1G", "--gres=tmpdisk:1G,gpu:1"),
        ("--tres-per-task=cpu=2", "--gres=gpu:1"),
        ("--gres=tmpdisk:10G,gpu:a100:2", "--gres=tmpdisk:10G,gpu:a100:2"),
        ("--tres-per-task=gres/gpu:2", None),
        ("--tres-per-task cpu=2,gres/gpu=2", None),
        ("--gpus-per-node=2", None),
    ],
)
def test_an_array_asks_for_gpus_once(machine, tasks, options, last_gres):
    sbatch = machine.work_dir / "sbatch"
    sbatch.write_text('#!/bin/sh\nprintf "%s\\n" "$@" > arguments\n')
    sbatch.chmod(0o755)
    tasks.write("true")
    env = {"PATH": f"{machine.work_dir}:{machine.env['PATH']}"}
    machine.run("batch", "--slurm", f"--sbatch={options}", "tasks.txt", env=env)
    arguments = (machine.work_dir / "arguments").read_text().splitlines()
    assert [None, *(word for word in arguments if word.startswith("--gres="))][-1] == last_gres
