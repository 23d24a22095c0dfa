"""--late: the job starts at once and queues at its first CUDA call."""

import os
import shutil
import signal
import subprocess

import pytest
from rig import ALICE, GIB, until
from rig.python import Script

one_gpu = pytest.mark.machine("one")


def late(machine, code, *request, **options):
    return Script(machine, code, "gpulease", "run", "--late", *request, "--", **options)


def busy(machine):
    job = machine.job()
    job.wait_started()
    return job


def is_idle(machine):
    status = machine.status()
    return not status["leases"] and not status["queue"]


@one_gpu
def test_the_job_starts_at_once_and_queues_at_its_first_cuda_call(machine):
    holder = busy(machine)
    script = late(machine, "pause('loading'); print(*cuda(), os.environ['GPULEASE_ID'])")
    script.wait_for("loading")
    assert machine.status()["queue"] == []
    script.resume()
    waiter = until(lambda: machine.status()["queue"])[0]
    holder.finish()
    assert script.finish() == ["loading", *machine.uuids, waiter["id"]]
    assert is_idle(machine)


@one_gpu
def test_a_job_that_never_touches_cuda_never_queues(machine):
    busy(machine)
    result = machine.run("run", "--late", "--wait", 0, "sh", "-c", "exit 7")
    assert (result.returncode, result.stderr) == (7, "")


def test_many_late_jobs_never_overlap(machine):
    jobs = [machine.start("run", "--late", "simjob", "--seconds", 0.05) for _ in range(16)]
    assert [job.wait() for job in jobs] == [0] * 16
    assert len(machine.starts()) == 16


def test_all_processes_of_a_job_share_one_lease(machine):
    code = """
        command = ["simjob", "--share"]
        early = [subprocess.Popen(command, env=dict(os.environ)) for _ in range(8)]
        assert not any(child.wait() for child in early)
        print(*cuda())
        subprocess.run(command, check=True)
        pause("done")
    """
    script = late(machine, code, "--on", "1,3", "-n", 2)
    script.wait_for("done")
    assert len(machine.status()["leases"]) == 1
    script.finish()
    seen = {tuple(gpu["uuid"] for gpu in start["gpus"]) for start in machine.starts()}
    assert seen == {(machine.uuids[1], machine.uuids[3])}


@pytest.mark.parametrize(
    ("own", "expected"), [("1", [3]), ("1,0", [3, 2]), ("7", [3]), ("", []), ("-1", [])]
)
def test_numbers_that_the_job_picks_count_within_its_lease(machine, own, expected):
    code = f"os.environ['CUDA_VISIBLE_DEVICES'] = '{own}'; print(*cuda())"
    seen = late(machine, code, "-n", 2, env={"CUDA_VISIBLE_DEVICES": "2,3"}).finish()
    assert seen == [machine.uuids[index] for index in expected]


def test_memory_variables_are_there_from_the_start(machine):
    names = ["GPULEASE_VRAM", "CUPY_GPU_MEMORY_LIMIT", "XLA_PYTHON_CLIENT_MEM_FRACTION"]
    early = machine.run("run", "--vram", "10G", "printenv", *names)
    assert early.stdout.startswith(f"{10 * GIB}\n")
    assert machine.run("run", "--late", "--vram", "10G", "printenv", *names).stdout == early.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-n", 5, "echo"], "this machine has 4"),
        (["--vram", "900G", "echo"], "at most"),
        (["--mps", "echo"], "--mps"),
        (["echo", "device=@UUIDS@"], "@UUIDS@"),
    ],
)
def test_what_cannot_work_is_refused_before_the_job_starts(machine, arguments, words):
    result = machine.run("run", "--late", *arguments)
    assert (result.returncode, result.stdout) == (125, "")
    assert words in result.stderr


@one_gpu
@pytest.mark.parametrize("wait", ["0", "0.1"])
def test_a_wait_that_runs_out_ends_the_job(machine, wait):
    busy(machine)
    script = late(machine, "cuda(); pause('on the CPU')", "--wait", wait)
    assert script.process.wait() == 75
    assert script.finish(75) == []
    assert "no GPU" in script.process.stderr


@one_gpu
def test_a_refused_job_does_not_go_on_even_if_it_ignores_sigterm(machine):
    busy(machine)
    code = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(len(cuda()))"
    assert late(machine, code, "--wait", 0).finish(75) == []


def test_the_time_limit_ends_the_job(machine):
    assert machine.job("--late", "--time", "0.2s").wait() == 124


@one_gpu
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_queued_job(machine, number):
    busy(machine)
    job = machine.job("--late")
    job.wait_queued()
    job.signal(number)
    assert job.wait() == -number
    assert machine.status()["queue"] == []


@one_gpu
def test_ctrl_c_reaches_a_handler_and_leaves_the_queue(machine):
    busy(machine)
    script = late(machine, "try: cuda()\nexcept KeyboardInterrupt: pause('interrupted')")
    until(lambda: machine.status()["queue"])
    script.process.signal_group(signal.SIGINT)
    script.wait_for("interrupted")
    until(lambda: not machine.status()["queue"])
    script.finish(125)
    assert "ran without one" in script.process.stderr


@one_gpu
def test_another_handled_signal_does_not_end_the_wait(machine):
    holder = busy(machine)
    code = """
        import signal
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        print(os.getpid())
        print(len(cuda()))
    """
    script = late(machine, code)
    until(lambda: machine.status()["queue"])
    os.kill(int(script.process.stdout), signal.SIGUSR1)
    holder.finish()
    assert script.finish()[1:] == ["handled", "1"]


@one_gpu
def test_a_worker_that_is_left_behind_can_still_queue(machine):
    holder = busy(machine)
    behind = ["sh", "-c", 'exec 3<&0; "$@" <&3 &', "sh"]
    code = "pause('behind'); pause(*cuda())"
    script = Script(machine, code, "gpulease", "run", "--late", *behind)
    assert script.process.wait() == 0
    script.resume()
    until(lambda: machine.status()["queue"])
    holder.finish()
    script.wait_for(machine.uuids[0])
    assert len(machine.status()["leases"]) == 1
    script.finish()
    until(lambda: is_idle(machine))


@one_gpu
def test_the_lease_outlasts_a_killed_keeper(machine):
    job = machine.job("--late", job_options=["--no-context"])
    job.wait_started()
    os.kill(job.descendants()[0], signal.SIGKILL)
    job.wait()
    assert machine.run("run", "--wait", 0, "true").returncode == 75
    job.open_gate()
    assert machine.run("run", "true").returncode == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="changing user needs root")
def test_a_process_of_another_user_gets_no_answer(machine):
    code = f"os.setuid({ALICE}); print(len(cuda()))"
    assert late(machine, code).finish(125) == []
    assert not list(machine.state_dir.glob("history-*"))


def test_with_no_keeper_the_program_is_ended(machine):
    script = late(machine, "pause(os.getppid()); print(len(cuda()), 'seen')")
    os.kill(int(until(lambda: script.process.stdout.strip())), signal.SIGKILL)
    script.finish(125)
    until(lambda: "can get no GPU" in script.process.stderr)
    assert "seen" not in script.process.stdout


def test_a_job_that_drops_the_hooks_variable_fails(machine):
    dropper = ["gpulease", "run", "--late", "env", "-u", "CUDA_INJECTION64_PATH"]
    script = Script(machine, "kept = ctypes.CDLL('libcuda.so.1'); pause(len(cuda()))", *dropper)
    until(lambda: "without CUDA_INJECTION64_PATH" in script.process.stderr)
    assert script.finish(125) == ["0"]


def test_a_job_whose_hook_does_not_load_is_refused(machine):
    for folder in ("bin", "lib/gpulease"):
        (machine.work_dir / folder).mkdir(parents=True)
    (machine.work_dir / "lib/gpulease/hook.so").write_text("damaged")
    command = shutil.copy(machine.build / "bin/gpulease", machine.work_dir / "bin")
    result = machine.execute(command, "run", "--late", "echo", "started")
    assert (result.returncode, result.stdout) == (125, "") and "hook.so" in result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")
def test_a_job_in_its_own_network_namespace_does_not_run_on_the_cpu(machine):
    if machine.execute("unshare", "--net", "true").returncode:
        pytest.skip("no namespaces here")
    script = Script(machine, "print(len(cuda()))", "gpulease", "run", "--late", "unshare", "--net")
    assert script.finish(125) == []
    assert "out of reach" in script.process.stderr


@pytest.mark.parametrize("launcher", ["gpulease run --late", 'eval "$(gpulease auto'])
def test_code_that_reads_the_variable_counts_right_and_then_names_the_cards(machine, launcher):
    code = """
        numbers = lambda: [int(n) for n in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
        print(len(numbers()))
        cuda()
        print(*numbers())
    """
    line = f"{launcher} -n 2 --on 1,3" + (')";' if "auto" in launcher else "") + ' "$@"'
    assert Script(machine, code, "sh", "-c", line, "sh").finish() == ["2", "1", "3"]


def test_a_command_without_its_hook_says_so(machine):
    (machine.work_dir / "bin").mkdir()
    lonely = shutil.copy(machine.build / "bin/gpulease", machine.work_dir / "bin")
    result = machine.execute(lonely, "run", "--late", "true")
    assert result.returncode == 125
    assert "hook.so" in result.stderr


@pytest.mark.parametrize(
    "launcher",
    [
        "gpulease run --late --on 2",
        "gpulease run --late gpulease run --late --on 2",
        'eval "$(gpulease auto)"; eval "$(gpulease auto --on 2)";',
    ],
)
def test_an_earlier_hook_runs_once_and_after_the_grant(machine, launcher):
    source = """
        #include <stdio.h>
        #include <stdlib.h>
        int InitializeInjection(void) { return puts(getenv("CUDA_VISIBLE_DEVICES")) > 0; }
    """
    hook = machine.work_dir / "profiler.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", hook], input=source, text=True, check=True
    )
    result = machine.execute("sh", "-c", f"{launcher} simjob", env={"CUDA_INJECTION64_PATH": hook})
    assert result.stdout.split() == ["2", machine.uuids[2]]


@pytest.mark.parametrize(("outer", "inner"), [([], ["--late"]), (["--late"], [])])
def test_late_and_plain_jobs_nest(machine, outer, inner):
    job = machine.job(*inner, prefix=["gpulease", "run", *outer], env={"CUDA_VISIBLE_DEVICES": "3"})
    assert job.wait_started() == [3]
    assert job.finish() == 0


@pytest.mark.machine("four", "fault nvmlInit hang")
def test_a_signal_ends_a_late_job_whose_first_look_hangs(machine):
    machine.configure("driver_timeout = 1h")
    job = machine.start("run", "--late", "true")
    until(lambda: len(job.descendants()) >= 2)
    job.signal(signal.SIGTERM)
    assert job.wait() == -signal.SIGTERM


def test_a_late_job_does_not_start_in_a_lease_that_is_over(machine):
    result = machine.run("run", "--late", "--in", "00000001", "echo", "started")
    assert (result.returncode, result.stdout) == (125, "") and "not a live lease" in result.stderr
