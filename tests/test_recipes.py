"""The code in docs/recipes.md and docs/library.md, taken from the pages."""

import fcntl
import os
import re
import signal
import sys

import pytest
from rig import until
from rig.build import TESTS
from rig.kernel import Kernel
from rig.python import Script, python_env


def blocks(page, heading=""):
    text = (TESTS.parent / "docs" / page).read_text()
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def recipe(heading):
    return blocks("recipes.md", heading)[0]


def run_with_mock(machine, heading, names, body):
    """Runs a recipe with a shell script in place of each named program, and returns its lines."""
    for name in names:
        mock = machine.work_dir / name
        mock.write_text(f"#!/bin/sh\n{body}\n")
        mock.chmod(0o755)
    env = {"PATH": f"{machine.work_dir}:{machine.env['PATH']}", "CI_JOB_ID": "41"}
    result = machine.execute("sh", "-ec", recipe(heading), env=env)
    assert result.returncode == 0, result
    return result.stdout.splitlines()


def gpus_used(machine):
    return sorted(gpu["uuid"] for start in machine.starts() for gpu in start["gpus"])


def test_the_python_page_runs(machine):
    use, stretch, coroutine, _c = blocks("library.md")
    assert len(Script(machine, f"{use}print(*cuda())").finish()) == 1
    code = f"import asyncio, gpulease\n{stretch}{coroutine}print(device, asyncio.run(infer()))"
    assert re.fullmatch(r"cuda:\d \d", " ".join(Script(machine, code).finish()))


def test_a_notebook_cell_can_be_run_again_and_its_lease_ends_with_the_kernel(machine):
    with Kernel(machine) as kernel:
        assert kernel.run(recipe("Jupyter")) == ""
        assert kernel.run("print(len(cuda()))") == "1\n"
        assert kernel.run(recipe("Jupyter")) == ""
        assert [lease["label"] for lease in machine.status()["leases"]] == ["notebook"]
    assert machine.status()["leases"] == []


@pytest.mark.parametrize("call", ["gpulease.acquire()", "await gpulease.acquire()"])
def test_a_notebook_cell_that_acquires_again_is_told_how_to_release(machine, call):
    cell = f"import gpulease\nlease = {call}\nprint(lease.id)"
    with Kernel(machine) as kernel:
        (first,) = kernel.run(cell).split()
        warning = kernel.run(cell)
        assert f"still holds lease {first} on GPU" in warning
        assert kernel.run(re.search(r"gpulease\.held\S+\(\)", warning)[0]) == ""
        (lease,) = machine.status()["leases"]
        assert lease["id"] != first
        assert (
            kernel.run("lease.release()\nwith gpulease.acquire(), gpulease.acquire(): pass") == ""
        )


@pytest.mark.machine("one")
def test_interrupting_a_waiting_cell_leaves_the_queue(machine):
    holder = machine.job()
    holder.wait_started()
    with Kernel(machine) as kernel:
        kernel.start(recipe("Jupyter"))
        until(lambda: machine.status()["queue"])
        kernel.process.signal(signal.SIGINT)
        assert "KeyboardInterrupt" in kernel.output()
        assert machine.status()["queue"] == []


@pytest.mark.machine("one")
@pytest.mark.parametrize(("program", "block"), [("tmux", 0), ("screen", 1)])
def test_a_detached_window_holds_its_lease_until_its_work_ends(machine, program, block):
    (machine.work_dir / "train.py").write_text("import os\nos.system('simjob --gate gate')")
    (machine.work_dir / "python").symlink_to(sys.executable)
    env = {
        "PATH": f"{machine.work_dir}:{machine.env['PATH']}",
        "TMUX_TMPDIR": machine.home(),
        "SCREENDIR": machine.home(),
        "TMUX": None,
        "STY": None,
    }
    # A screen that is setgid does not pass this on.
    (machine.home() / ".screenrc").write_text(
        f"setenv LD_LIBRARY_PATH {machine.env['LD_LIBRARY_PATH']}\n"
    )
    if program == "tmux":
        assert machine.execute("tmux", "new", "-d", "sleep 1000", env=env).returncode == 0
    with (machine.work_dir / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        line = blocks("recipes.md", "tmux, screen and at")[block]
        assert machine.execute("sh", "-c", line, env=env).returncode == 0
        until(machine.starts)
        assert len(machine.status()["leases"]) == 1
        waiter = machine.job()
        waiter.wait_queued()
    assert waiter.wait_started() == [0]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_six_workers_takes_turns_on_four_gpus(machine, method):
    (machine.work_dir / "pool.py").write_text(recipe("A worker pool"))
    (machine.work_dir / "model.py").write_text(f"""
import multiprocessing, subprocess
multiprocessing.set_start_method("{method}", force=True)
def train(seed, device):
    simjob = ["simjob", "--ordinal", device.removeprefix("cuda:"), "--seconds", "0.2"]
    subprocess.run(simjob, check=True, stdout=subprocess.DEVNULL)
    return seed
""")
    result = machine.execute(sys.executable, "pool.py", env=python_env(machine), timeout_s=60)
    assert result.stdout.split() == [str(seed) for seed in range(12)], result
    assert len(machine.starts()) == 12 and "Warning" not in result.stderr


def test_torchrun_workers_find_a_gpu_each(machine):
    workers = "for rank in 0 1; do simjob --ordinal $rank; done"
    assert len(set(run_with_mock(machine, "torchrun", ["torchrun"], workers))) == 2


def test_vllm_is_told_its_part(machine):
    *words, fraction = run_with_mock(machine, "vLLM", ["vllm"], 'printf "%s\\n" "$@"')
    assert words == ["serve", "my-model", "--gpu-memory-utilization"]
    assert float(fraction) == pytest.approx(0.5, abs=0.01)


def test_docker_and_podman_are_given_the_leased_gpus(machine):
    body = 'echo "$5"; echo "$GPULEASE_UUIDS"'
    docker, two, podman, one = run_with_mock(
        machine, "Docker and Podman", ["docker", "podman"], body
    )
    assert (docker, podman) == (f'"device={two}"', f"nvidia.com/gpu={one}")


@pytest.mark.machine("one")
@pytest.mark.skipif(os.geteuid() != 0, reason="namespaces need root")
def test_a_container_with_the_state_folder_joins_the_queue(machine):
    assert ":/var/tmp/gpulease " in recipe("Containers that lease for themselves")
    holder = machine.job()
    holder.wait_started()
    inside = machine.work_dir / "state"
    inside.mkdir()
    mount = f'mount --bind {machine.state_dir} {inside} && GPULEASE_DIR={inside} "$@"'
    job = machine.job(
        prefix=["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", mount, "sh"]
    )
    job.wait_queued()
    holder.finish()
    assert job.wait_started() == [0]


def test_xdist_workers_spread_evenly_however_many_there_are(machine):
    machine.load("four", "gpus 2")
    (machine.work_dir / "conftest.py").write_text(recipe("pytest-xdist"))
    test = "import os\ndef test_it(): assert os.system('simjob --share') == 0\n"
    (machine.work_dir / "test_it.py").write_text(test)
    command = [sys.executable, "-m", "pytest", "-n", 6, "--dist", "each"]
    result = machine.execute(*command, env=python_env(machine), timeout_s=60)
    assert result.returncode == 0, result.stdout
    assert gpus_used(machine) == sorted(3 * machine.uuids)


def test_ctest_waits_for_a_gpu(machine):
    holder = machine.job("-n", "all")
    holder.wait_started()
    (machine.work_dir / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(example NONE)
        enable_testing()
        add_executable(solver IMPORTED)
        set_target_properties(solver PROPERTIES IMPORTED_LOCATION {machine.build}/sim/simjob)
        {recipe("CTest")}
    """)
    assert machine.execute("cmake", "-G", "Ninja", ".").returncode == 0
    ctest = machine.spawn("ctest", "-j", 8)
    until(lambda: machine.status()["queue"])
    holder.finish()
    assert ctest.wait() == 0
    assert len(machine.starts()) == 2


def test_a_ci_job_is_labelled_and_leaves_nothing(machine):
    lines = run_with_mock(machine, "A CI runner", ["make"], "sleep 1000 & gpulease status --json")
    assert '"ci 41"' in "".join(lines)
    assert machine.status()["leases"] == []


def test_a_login_takes_a_share_for_each_program(machine):
    # The system's profile may set PATH afresh.
    profile = f"PATH={machine.env['PATH']}\n{recipe('A login profile')}"
    (machine.home() / ".profile").write_text(profile)
    job = machine.simjob("--share", launcher=["bash", "--login", "-c", '"$@"', "bash"])
    assert len(job.wait_started()) == 1
    assert len(machine.status()["leases"]) == 1
