"""The C library, through tests/programs/client.c."""

import signal
import subprocess

import pytest
from rig import BOB, until


def client(machine, *script, **options):
    """Runs the script up to its `pause`."""
    process = machine.spawn("client", *script, stdin=subprocess.PIPE, **options)
    until(lambda: "paused" in process.stdout or not process.running)
    assert process.running, process.stdout
    return process


def resume(process):
    process.popen.stdin.close()


def gpus(process):
    """The "index:ordinal" pairs of each lease that it printed."""
    return [line.split()[2:] for line in process.stdout.splitlines() if line.startswith("held")]


def states(machine):
    return [gpu["state"] for gpu in machine.status()["gpus"]]


@pytest.mark.machine("mixed")
@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, "0:3"),
        ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, "0:0"),
        ({"CUDA_VISIBLE_DEVICES": "1,3"}, "0:1"),
    ],
)
def test_the_ordinal_is_this_processs_own(machine, env, expected):
    assert gpus(machine.execute("client", "--on=0", "acquire", env=env)) == [[expected]]


@pytest.mark.machine("mixed")
def test_the_ordinal_is_right_after_cuda_has_started(machine):
    assert gpus(machine.execute("client", "touch", "--on=0", "acquire")) == [["0:3"]]


@pytest.mark.machine("mixed")
def test_an_index_an_address_and_a_uuid_map_to_the_ordinal(machine):
    names = ["ordinal=1", "ordinal=1B:00.0", f"ordinal={machine.uuids[2]}"]
    assert machine.execute("client", *names).stdout.split()[1::2] == ["0", "3", "1"]


def test_acquiring_changes_no_variable_and_makes_no_context(machine):
    holder = client(machine, "acquire", "getenv=CUDA_VISIBLE_DEVICES", "pause")
    assert "CUDA_VISIBLE_DEVICES=\n" in holder.stdout
    assert not any(gpu["processes"] for gpu in machine.status()["gpus"])


def test_use_restricts_the_process_and_gives_the_same_lease_again(machine):
    script = ["--on=2", "use", "touch", "release", "use", "getenv=CUDA_VISIBLE_DEVICES", "pause"]
    first, second, variable, _ = client(machine, *script).stdout.splitlines()
    assert first == second and first.endswith("2:0")
    assert variable == "CUDA_VISIBLE_DEVICES=2"
    assert states(machine) == ["free", "free", "leased", "free"]


def test_use_after_cuda_has_started_fails(machine):
    assert "error -8 CUDA has started" in machine.execute("client", "touch", "use").stdout


@pytest.mark.machine("one")
def test_asking_and_waiting_are_separate(machine):
    holder = machine.job()
    holder.wait_started()
    asker = machine.spawn("client", "ask", "poll")
    until(lambda: "asked: GPU 0 leased" in asker.stdout)
    holder.finish()
    assert asker.wait() == 0 and gpus(asker) == [["0:0"]]


def test_waiting_for_ones_own_lease_is_an_error(machine):
    result = machine.execute("client", "--gpus=3", "acquire", "acquire")
    assert "error -7 this thread would wait for GPUs that it holds itself" in result.stdout
    assert machine.status()["queue"] == []


def test_threads_take_turns(machine):
    assert machine.execute("client", "threads=100", timeout_s=120).returncode == 0
    assert states(machine) == ["free"] * 4


def test_a_forked_child_does_not_free_its_parents_lease(machine):
    client(machine, "acquire", "child=releases", "pause")
    assert states(machine).count("leased") == 1


def test_a_forked_child_does_not_keep_a_released_lease(machine):
    client(machine, "acquire", "child=stays", "release", "pause")
    assert states(machine) == ["free"] * 4


def test_a_forked_child_can_lease_too(machine):
    result = machine.execute("client", "--on=1,2", "acquire", "--on=3", "child=acquires")
    assert gpus(result) == [["1:1"], ["3:3"]]


@pytest.mark.machine("one")
def test_an_idle_context_leaves_the_gpu_free(machine):
    client(machine, "acquire", "touch", "release", "pause")
    assert machine.run("run", "--wait", 0, "true", user=BOB).returncode == 0


@pytest.mark.machine("one")
def test_an_idle_context_leaves_the_gpu_free_in_a_container_too(machine):
    machine.set("pid-namespace 1")
    client(machine, "acquire", "touch", "release", "pause")
    assert machine.run("run", "--wait", 0, "true").returncode == 0


@pytest.mark.machine("one", "gpu 0 mode exclusive")
def test_an_idle_context_is_use_in_exclusive_mode(machine):
    client(machine, "acquire", "touch", "release", "pause")
    assert machine.run("run", "--wait", 0, "true").returncode == 75


@pytest.mark.machine("one")
def test_a_cache_left_after_a_release_keeps_the_gpu_busy(machine):
    holder = client(machine, "acquire", "touch=9216", "release", "pause")
    waiter = machine.job(user=BOB)
    waiter.wait_queued()
    assert "released its lease but keeps 9.5 GiB" in machine.status()["gpus"][0]["detail"]
    resume(holder)
    assert waiter.wait_started() == [0]


def test_a_process_gets_back_the_gpu_that_has_its_cache(machine):
    script = ["--on=2", "acquire", "touch=9216", "release", "--on=0-3", "acquire"]
    assert gpus(machine.execute("client", *script)) == [["2:2"], ["2:2"]]


@pytest.mark.machine("one")
def test_two_processes_that_already_have_contexts_do_not_block_each_other(machine):
    pair = [client(machine, "touch", "pause", "acquire", "release") for _ in range(2)]
    for process in pair:
        resume(process)
    assert [process.wait() for process in pair] == [0, 0]


@pytest.mark.parametrize("call", ["acquire", "use"])
def test_the_time_limit_ends_the_process_and_says_so(machine, call):
    process = machine.spawn("client", "--time=200ms", call, "pause", stdin=subprocess.PIPE)
    assert process.wait() == -signal.SIGTERM
    assert "the time limit of" in process.stderr
    (line,) = machine.history()
    assert line["outcome"] == "timed_out" and line["ended_ms"] - line["started_ms"] >= 199


def test_a_released_lease_has_no_time_limit(machine):
    script = ["--time=1s", "acquire", "release", "--time=1500ms", "acquire", "pause"]
    assert machine.spawn("client", *script, stdin=subprocess.PIPE).wait() == -signal.SIGTERM
    first, second = machine.history()
    assert (first["outcome"], second["outcome"]) == ("released", "timed_out")


def test_use_enforces_vram_under_mps(machine):
    script = ["--mps", "--vram=2G", "use"]
    assert machine.execute("client", *script, "touch=1024").returncode == 0
    assert "CUDA failed" in machine.execute("client", *script, "touch=4096").stdout


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (["--colour=red"], "error -1 unknown option '--colour'"),
        (["--vram=10"], "error -1 vram: '10' has no unit"),
        (["--gpus=5", "acquire"], "error -2 5 GPUs asked for, but this machine has 4"),
        (["--mps", "acquire"], "error -1 mps works through the environment"),
    ],
)
def test_errors_are_returned_and_not_printed(machine, script, message):
    result = machine.execute("client", *script)
    assert result.stdout.startswith(message) and result.stderr == ""


@pytest.mark.parametrize("option", ["--gpus=2", "--vram=10G"])
def test_workers_that_repeat_a_use_join_it(machine, option):
    names = ["CUDA_VISIBLE_DEVICES", "GPULEASE_ID", "GPULEASE_USED"]
    parent = client(machine, option, "use", *(f"getenv={name}" for name in names), "pause")
    env = dict(line.split("=") for line in parent.stdout.splitlines() if "=" in line)
    workers = [client(machine, option, "--wait=0", "use", "pause", env=env) for _ in range(2)]
    assert [gpus(worker) for worker in workers] == [gpus(parent)] * 2
