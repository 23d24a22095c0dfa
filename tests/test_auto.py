"""A shell in which `gpulease auto` has been evaluated."""

import fcntl
import signal
from collections import Counter

import pytest
from rig import GIB, until
from rig.python import Script

one_gpu = pytest.mark.machine("one")


def shell(options=""):
    """A launcher that runs its arguments in such a shell."""
    return ["sh", "-c", f'eval "$(gpulease auto {options})" && exec "$@"', "sh"]


def program(machine, options="", **keywords):
    return machine.simjob("--share", launcher=shell(options), **keywords)


def leases(machine):
    return machine.status()["leases"]


def test_eight_programs_land_two_to_a_gpu_and_give_them_back(machine):
    jobs = [program(machine) for _ in range(8)]
    assert Counter(job.wait_started()[0] for job in jobs) == dict.fromkeys(range(4), 2)
    assert [job.finish() for job in jobs] == [0] * 8
    assert leases(machine) == []


@pytest.mark.machine("four", "fault nvmlInit hang")
def test_a_login_holds_nothing_and_does_not_wait_for_the_driver(machine):
    result = machine.execute(*shell(), "true")
    assert (result.returncode, result.stderr) == (0, "")
    assert not machine.state_dir.exists()


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *((name, 'eval "$(gpulease auto {})"') for name in ("bash", "zsh", "dash")),
        ("fish", "gpulease auto {} | source"),
    ],
)
def test_each_shell_is_detected_and_evaluating_twice_is_harmless(machine, name, form):
    label = 'it\'s $HOME `id` \\ "é"'
    line = form.format('--label "$LABEL"')
    env = {"LABEL": label, "SHELL": "/bin/tcsh", "CUDA_VISIBLE_DEVICES": "2", "LANG": "C.UTF-8"}
    commands = f"{line}; {line}; simjob --share; printenv GPULEASE_AUTO"
    result = machine.execute(name, "-c", commands, env=env)
    assert result.stderr == ""
    assert result.stdout == f"{machine.uuids[2]}\nshare;label={label}\n"


@pytest.mark.parametrize("options", ["--shell tcsh", "--vram 10", "--late", "--label 'a;b'"])
def test_bad_options_export_nothing(machine, options):
    result = machine.execute("sh", "-c", f"gpulease auto {options}")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (125, "", 1)


def test_a_value_set_later_is_the_pool(machine):
    job = machine.simjob("--share", launcher=[*shell(), "env", "CUDA_VISIBLE_DEVICES=2,3"])
    assert job.wait_started() in ([2], [3])
    assert len(leases(machine)) == 1


@pytest.mark.machine("mixed")
@pytest.mark.parametrize("number", ["0", "1"])
def test_on_mixed_gpus_the_pool_counts_as_cuda_does(machine, number):
    pool = {"CUDA_VISIBLE_DEVICES": number}
    meant = machine.execute("simjob", env=pool).stdout
    assert machine.execute(*shell(), "simjob", env=pool).stdout == meant != ""


def test_options_shape_the_request(machine):
    code = "pause(os.environ['CUPY_GPU_MEMORY_LIMIT']); print(*cuda())"
    script = Script(machine, code, *shell("-n 2 --on 1,2 --vram 10G"))
    assert script.finish() == [str(10 * GIB), *machine.uuids[1:3]]


@one_gpu
def test_a_program_waits_for_a_whole_lease_and_says_why(machine):
    holder = machine.job()
    holder.wait_started()
    job = program(machine, "--label mine", name="mine")
    until(lambda: "waiting as" in job.stderr)
    assert job.wait_queued()
    holder.finish()
    assert job.wait_started() == [0]


@one_gpu
def test_ctrl_c_ends_the_wait(machine):
    machine.job().wait_started()
    script = Script(machine, "try: cuda()\nexcept KeyboardInterrupt: pause('stop')", *shell())
    until(lambda: machine.status()["queue"])
    script.process.signal(signal.SIGINT)
    script.wait_for("stop")
    assert machine.status()["queue"] == []
    script.finish()


@one_gpu
@pytest.mark.parametrize("own", [[], ["env", "CUDA_VISIBLE_DEVICES=0"]])
def test_a_failure_ends_the_program_with_one_line(machine, own):
    machine.job().wait_started()
    script = Script(machine, "print(len(cuda()))", *shell("--wait 0"), *own)
    assert script.finish(75) == []
    assert script.process.stderr.startswith("gpulease: no GPU now")
    assert script.process.stderr.count("\n") == 1


@pytest.mark.parametrize("env", ["None", "dict(os.environ)"])
def test_a_child_joins_its_ancestor_and_keeps_the_lease(machine, env):
    code = f"""
        print(*cuda())
        subprocess.Popen(["sh", "-c", "simjob --share --gate gate; true"], env={env})
        pause("started")
    """
    with (machine.work_dir / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        script = Script(machine, code, *shell())
        child = until(machine.starts)[0]
        uuid = script.finish()[0]
        assert [gpu["uuid"] for gpu in child["gpus"]] == [uuid]
        assert [lease["gpus"] for lease in leases(machine)] == [[uuid]]
    until(lambda: not leases(machine))


@pytest.mark.parametrize("late", [[], ["--late"]])
def test_run_works_as_ever(machine, late):
    job = machine.job("-n", 2, *late, prefix=shell(), env={"CUDA_VISIBLE_DEVICES": "1,3"})
    assert job.wait_started() == [1, 3]
    assert len(leases(machine)) == 1


def test_run_sheds_the_limits_of_auto(machine):
    result = machine.execute(*shell("--vram 1G"), "gpulease", "run", "env")
    assert "GPULEASE_UUIDS=" in result.stdout
    assert "CUPY_GPU_MEMORY_LIMIT=" not in result.stdout
    assert "XLA_PYTHON_CLIENT_PREALLOCATE=" not in result.stdout


def test_a_profile_that_runs_inside_a_lease_keeps_that_lease(machine):
    job = machine.simjob(launcher=["gpulease", "run", "-n", 2, "--on", "1,2", *shell()])
    assert job.wait_started() == [1, 2]
    assert len(leases(machine)) == 1


@pytest.mark.parametrize("call", ["use", "acquire"])
def test_a_program_with_its_own_lease_takes_no_second(machine, call):
    code = f"""
        import gpulease
        lease = gpulease.{call}(on=3)
        subprocess.run(["simjob", "--ordinal", str(lease.ordinal)], check=True)
        print(cuda()[lease.ordinal], len(gpulease.status()["leases"]))
    """
    script = Script(machine, code, *shell(), env={"CUDA_VISIBLE_DEVICES": "1,3"})
    assert script.finish() == [machine.uuids[3], machine.uuids[3], "1"]


def test_the_environment_of_a_lease_that_has_ended_gives_no_free_gpu(machine):
    stale = {"GPULEASE_ID": "abcd2345", "GPULEASE_UUIDS": machine.uuids[1]}
    job = program(machine, env={"CUDA_VISIBLE_DEVICES": "1", **stale})
    assert job.wait_started() == [1]
    assert len(leases(machine)) == 1


def test_a_request_that_cannot_be_met_leaves_no_gpu_open(machine):
    result = machine.execute(*shell("--vram 900G"), "simjob")
    assert result.returncode == 125 and "at most" in result.stderr
    assert machine.starts() == []


@pytest.mark.parametrize("env", [{}, {"CUDA_VISIBLE_DEVICES": "1", "CUDA_INJECTION64_PATH": "x"}])
def test_off_gives_the_environment_back(machine, env):
    before = machine.execute("sh", "-c", "env", env=env).stdout
    script = 'eval "$(gpulease auto --vram 1G)"; eval "$(gpulease auto --off)"; env'
    after = machine.execute("sh", "-c", script, env=env).stdout
    assert set(after.splitlines()) - {"GPULEASE_DEFAULTS="} == set(before.splitlines())
