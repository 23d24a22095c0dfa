"""Parking never costs a job. The stand-in loses a process wherever the real driver would."""

import os
import signal

import pytest
from rig import ALICE, BOB, until
from rig.detached import submit
from rig.parking import WORKER, await_state, lease_of, park, worker
from rig.python import Script

pytestmark = pytest.mark.machine("one")

CALL = "allocate(0, 1); assert ctypes.CDLL('libcuda.so.1').{} == 0"
BUFFER = "ctypes.create_string_buffer(64)"
TWO_PROCESSES = """
other = subprocess.Popen(["simjob", "--gate", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
other.stdout.readline()
"""


@pytest.mark.parametrize(
    ("lines", "options", "code", "reason"),
    [
        ([], [], CALL.format(f"cuIpcGetMemHandle({BUFFER}, 0)"), "shared GPU memory"),
        ([], [], CALL.format(f"cuIpcOpenMemHandle_v2({BUFFER})"), "shared GPU memory"),
        ([], [], CALL.format(f"cuMemAllocManaged({BUFFER}, 8, 1)"), "managed memory"),
        ([], ["--mps"], "", "MPS"),
        ([], ["--no-hook"], "", "no hook"),
        (["driver 550.54.15"], [], "", "older than 570"),
        (["fault cuCheckpointProcessLock 801"], [], "", "profiler"),
        (["fault cuCheckpointProcessCheckpoint 801"], [], TWO_PROCESSES, "profiler"),
        ([], [], "del os.environ['CUDA_INJECTION64_PATH']", "has not reached"),
    ],
)
def test_a_job_that_is_in_doubt_runs_on_and_the_reason_is_shown(
    machine, lines, options, code, reason
):
    machine.set(*lines)
    script = worker(machine, "--idle", "0.1s", *options, code=code + WORKER)
    refused = machine.run("park", lease_of(machine)["id"])
    assert refused.returncode == 125 and reason in refused.stderr
    assert reason in lease_of(machine)["cannot_park"]
    assert machine.run("run", "--wait", 0.5, "true").returncode == 75
    script.resume()
    script.wait_for("kernel1")
    script.finish()


@pytest.mark.parametrize("launcher", [[], ["gpulease", "run"]])
def test_a_process_that_started_cuda_on_a_full_disk_keeps_its_job_from_being_parked(
    machine, launcher
):
    # With no context yet, NVML does not show the process either.
    start = "cat /dev/zero >$GPULEASE_DIR/fill; exec simjob --no-context --gate=-"
    code = f"""
child = subprocess.Popen({[*launcher, "sh", "-c", start]}, stdin=-1, stdout=-1)
child.stdout.readline()
os.remove(os.environ["GPULEASE_DIR"] + "/fill")
park = ["gpulease", "park", os.environ["GPULEASE_ID"]]
print(subprocess.run(park).returncode)
child.communicate(b"\\n")
print(subprocess.run(park).returncode)
"""
    mount = 'mkdir $GPULEASE_DIR; mount -t tmpfs -o size=256k none $GPULEASE_DIR; exec "$@"'
    small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    script = Script(machine, code, *small_disk, "gpulease", "run", "--")
    assert script.process.wait() == 0
    assert script.process.stdout.split() == ["125", "0"]
    assert "could not record itself" in script.process.stderr


@pytest.mark.machine("four")
def test_a_job_on_two_gpus_is_not_parked(machine):
    worker(machine, "-n", 2)
    assert "more than one GPU" in machine.run("park", lease_of(machine)["id"]).stderr


def test_a_job_that_the_host_has_no_room_for_is_not_parked(machine):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 75 << 30:
        pytest.skip("this host has room for all of the stand-in's GPU")
    script = worker(machine, code="allocate(0, 75)" + WORKER)
    assert "too little memory" in machine.run("park", lease_of(machine)["id"]).stderr
    script.finish()


def test_a_job_waits_for_an_outsider_to_leave(machine):
    script = worker(machine)
    job = park(machine)
    outsider = machine.outsider(0, "78G")
    machine.run("resume", job)
    assert "outside" in until(lambda: machine.status()["queue"])[0]["reason"]
    outsider.finish()
    script.resume()
    script.wait_for("kernel1")


def test_a_restore_outlasts_an_outsider_that_comes_in_the_middle(machine):
    script = worker(machine, code="allocate(0, 4)" + WORKER)
    job = park(machine)
    machine.set("delay cuCheckpointProcessRestore 1500")
    machine.run("resume", job)
    await_state(machine, "resuming")
    outsider = machine.outsider(0, "76G")
    until(lambda: "restoring" in machine.log.read_text() and lease_of(machine)["used_bytes"])
    assert lease_of(machine)["state"] == "resuming"
    outsider.finish()
    script.resume()
    script.wait_for("kernel1")


def test_all_processes_leave_and_return_together(machine):
    script = worker(machine, code=TWO_PROCESSES + WORKER)
    job = park(machine)
    assert machine.status()["gpus"][0]["processes"] == []
    machine.run("resume", job)
    await_state(machine, "running")
    assert len(machine.status()["gpus"][0]["processes"]) == 2
    script.finish()


def test_the_rest_resume_when_the_first_process_is_killed(machine):
    script = worker(machine, "--preemptible", code=TWO_PROCESSES + WORKER)
    other = machine.job()
    other.wait_started()
    until(lambda: machine.status()["queue"])
    machine.overlap_expected = True  # the checker cannot tell when a killed job ended
    os.kill(machine.starts()[0]["pid"], signal.SIGKILL)
    other.finish()
    script.resume()
    script.wait_for("kernel1")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("victim", ["wrapper", "keeper"])
def test_a_parked_job_resumes_without_its_keeper_or_wrapper(machine, victim, number):
    script = worker(machine, "--preemptible")
    pid = script.process.pid if victim == "wrapper" else script.process.descendants()[0]
    other = machine.job()
    other.wait_started()
    os.kill(pid, number)
    other.finish()
    script.resume()
    until(lambda: "kernel1" in script.process.stdout)


def test_park_returns_if_the_keeper_and_the_last_cuda_process_die_meanwhile(machine):
    worker(machine, code=f"{TWO_PROCESSES}print('ready'); sys.stdin.read()")
    lease, (on_gpu,) = lease_of(machine), machine.starts()
    os.kill(on_gpu["pid"], signal.SIGSTOP)
    parker = machine.start("park", lease["id"])
    await_state(machine, "parking")
    os.kill(lease["pid"], signal.SIGKILL)
    os.kill(on_gpu["pid"], signal.SIGKILL)
    assert parker.wait() == 0 and lease_of(machine)["state"] == "parked"


@pytest.mark.machine("four")
def test_a_job_whose_keeper_is_gone_is_passed_over_as_a_victim(machine):
    orphan = machine.job("--preemptible", "--on", 0)
    orphan.wait_started()
    os.kill(orphan.descendants()[0], signal.SIGKILL)
    machine.job("--preemptible", "--on", 1, job_options=["--memory", "1G"]).wait_started()
    assert machine.job("--on", "0,1").wait_started() == [1]


@pytest.mark.machine("four")
def test_a_job_that_was_to_end_and_has_lost_its_keeper_is_not_waited_for(machine):
    code = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)" + WORKER
    stubborn = worker(machine, "--preemptible", "--no-hook", "--on", 0, code=code)
    machine.job("--preemptible", "--on", 1).wait_started()
    first = machine.job("--on", 0)
    until(lambda: "SIGTERM now" in stubborn.process.stderr)
    os.kill(stubborn.process.descendants()[0], signal.SIGKILL)
    first.kill()
    assert machine.job("--on", "0,1").wait_started() == [1]


def test_ctrl_c_ends_a_job_that_is_blocked_in_cuda(machine):
    script = worker(machine)
    park(machine)
    before = lease_of(machine)["idle_ms"]
    until(lambda: lease_of(machine)["idle_ms"] > before + 300)
    script.resume()
    until(lambda: lease_of(machine)["idle_ms"] < before + 300)
    script.process.signal_group(signal.SIGINT)
    assert script.process.wait() == -signal.SIGINT
    assert machine.status()["leases"] == []


@pytest.mark.unsanitized
def test_a_crash_of_the_programs_own_is_still_a_crash(machine):
    script = worker(
        machine, "--idle", "0.2s", code="allocate(0, 1); pause('ready'); ctypes.string_at(8)"
    )
    assert machine.run("run", "true").returncode == 0
    script.finish(-signal.SIGSEGV)


def test_cancel_ends_a_parked_job(machine):
    script = worker(machine, "--preemptible")
    machine.job().wait_started()
    script.resume()
    assert machine.run("cancel", lease_of(machine)["id"]).returncode == 0
    assert script.process.wait() == -signal.SIGTERM
    assert len(machine.status()["leases"]) == 1 and machine.status()["queue"] == []


def test_a_parked_job_resumes_after_the_state_folder_was_deleted(machine):
    script = worker(machine, "--preemptible")
    other = machine.job()
    other.wait_started()
    machine.execute("rm", "-rf", machine.state_dir)
    until(lambda: len(machine.status()["leases"]) == 2)
    script.resume()
    other.finish()
    script.wait_for("kernel1")


@pytest.mark.parametrize(
    ("code", "keeper_lives", "launcher"),
    [
        ("", True, []),
        ("", True, ["gpulease", "run"]),
        ("allocate(0, 1)", True, []),
        ("allocate(0, 1)", False, []),
    ],
)
def test_a_new_process_of_a_parked_job_waits_after_the_state_folder_was_deleted(
    machine, code, keeper_lives, launcher
):
    command = [*launcher, "simjob"]
    code += f"\npause('ready'); subprocess.run({command}, check=True); print('ran')"
    script = worker(machine, "--idle", "0.2s", code=code)
    other = machine.job()
    other.wait_started()
    if not keeper_lives:
        os.kill(lease_of(machine)["pid"], signal.SIGKILL)
    machine.execute("rm", "-rf", machine.state_dir)
    until(lambda: len(machine.status()["leases"]) == 1 + keeper_lives)
    script.resume()
    until(lambda: machine.status()["queue"] or "ran" in script.process.stdout)
    assert len(machine.starts()) == 1
    other.finish()
    until(lambda: "ran" in script.process.stdout)


@pytest.mark.parametrize("keepers_live", [True, False])
def test_two_parked_jobs_take_turns_after_the_state_folder_was_deleted(machine, keepers_live):
    scripts = []
    for label in ("first", "second"):
        scripts.append(worker(machine, "--label", label))
        park(machine, label)
        scripts[-1].resume()
    for label in () if keepers_live else ("first", "second"):
        os.kill(lease_of(machine, label)["pid"], signal.SIGKILL)
    machine.execute("rm", "-rf", machine.state_dir)
    while scripts:
        (resumed,) = until(lambda: [each for each in scripts if "kernel1" in each.process.stdout])
        assert machine.run("run", "--wait=0", "true").returncode == 75
        resumed.process.popen.stdin.close()
        scripts.remove(resumed)
    assert machine.run("run", "true").returncode == 0


@pytest.mark.parametrize("keeper_lives", [True, False])
def test_a_job_with_a_lease_inside_resumes_after_the_state_folder_was_deleted(
    machine, keeper_lives
):
    script = worker(machine, code=f"import gpulease; gpulease.use(label='inner'){WORKER}")
    park(machine)
    script.resume()
    if not keeper_lives:
        os.kill(lease_of(machine)["pid"], signal.SIGKILL)
    machine.execute("rm", "-rf", machine.state_dir)
    until(lambda: "kernel1" in script.process.stdout)
    assert machine.run("run", "--wait=0", "true").returncode == 75


def test_a_child_of_use_that_its_owner_parked_resumes_once_the_parent_is_killed(machine):
    code = "import gpulease; gpulease.use(label='worker'); subprocess.run(['simjob', '--gate=-'])"
    script = Script(machine, code)
    until(machine.starts)
    park(machine)
    os.kill(script.process.pid, signal.SIGKILL)
    until(lambda: "restoring" in machine.log.read_text())
    successor = machine.job()
    successor.wait_queued()
    script.resume()
    successor.wait_started()


def test_a_job_resumes_though_a_lease_inside_it_has_only_a_child_left(machine):
    parent = "import gpulease, subprocess as s; gpulease.use(); s.Popen(['simjob', '--gate=-'])"
    code = f"""
parent = subprocess.Popen([sys.executable, "-c", "{parent}.wait()"])
pause("ready")
"""
    script = worker(machine, code=code)
    until(machine.starts)
    (inner,) = [lease for lease in machine.status()["leases"] if lease["parent"]]
    job = park(machine)
    os.kill(inner["pid"], signal.SIGKILL)
    until(lambda: len(machine.status()["leases"]) == 1)
    assert machine.run("run", "simjob").returncode == 0
    assert machine.run("resume", job).returncode == 0
    await_state(machine, "running")
    assert machine.run("run", "--wait=0", "true").returncode == 75
    script.finish()


def test_a_preemptible_job_that_cannot_be_parked_gets_sigterm(machine):
    script = worker(machine, "--preemptible", "--no-hook")
    assert machine.run("run", "simjob", user=ALICE).returncode == 0
    assert script.process.wait() == -signal.SIGTERM
    assert "cannot be parked: it has no hook" in script.process.stderr
    assert [line["preempted"] for line in machine.history()] == [True, False]


def test_so_does_a_program_after_use(machine):
    script = Script(
        machine, "import gpulease; gpulease.use(preemptible=True, no_hook=True)" + WORKER
    )
    script.wait_for("ready")
    assert machine.run("run", "simjob").returncode == 0
    assert script.process.wait() == -signal.SIGTERM


def test_submit_queues_such_a_job_again(machine):
    once = "trap 'exit 0' TERM; [ -e ran ] || { touch ran; sleep 1000 & wait; }; echo finished"
    job = submit(machine, "--preemptible", "--no-hook", "sh", "-c", once)
    until((machine.work_dir / "ran").exists)
    assert machine.run("run", "true", user=BOB).returncode == 0
    assert machine.run("wait", job).returncode == 0
    assert "finished" in machine.run("logs", job).stdout


def test_batch_runs_such_a_task_again_without_using_up_a_retry(machine, tasks):
    tasks.write(*tasks.gated("a"))
    batch = machine.start("batch", "--preemptible", "--no-hook", tasks.path)
    until(tasks.started)
    assert machine.run("run", "true").returncode == 0
    tasks.open_gate()
    assert batch.wait() == 0 and tasks.started() == "aa"
