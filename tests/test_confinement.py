"""A job stays on its lease's GPUs, whatever becomes of CUDA_VISIBLE_DEVICES."""

import os
import signal
import subprocess
import sys

import pytest
from rig import until
from rig.python import Script


def run(machine, code, *request, **options):
    return Script(machine, code, "gpulease", "run", *request, "--", **options)


@pytest.mark.parametrize(
    ("value", "expected", "is_told"),
    [
        ("3", [3], False),
        ("3,1", [3, 1], False),
        ("0", [1], True),
        ("2", [1], True),
        ("0,2", [1, 3], True),
        ("0,1", [3, 1], True),
        ("0, 1, 2, 3", [1, 3], True),
        (None, [1, 3], True),
        ("", [], False),
        ("-1", [], False),
    ],
)
def test_what_a_script_sets_counts_within_its_lease(machine, value, expected, is_told):
    change = "del os.environ[name]" if value is None else f"os.environ[name] = {value!r}"
    code = f"name = 'CUDA_VISIBLE_DEVICES'; {change}; print(*cuda())"
    script = run(machine, code, "-n", 2, "--on", "1,3")
    assert script.finish() == [machine.uuids[index] for index in expected]
    assert script.process.stderr.count("would leave its lease") == is_told
    assert machine.history()[0]["strayed"] == is_told


def test_a_uuid_from_outside_the_lease_is_redirected_too(machine):
    code = f"os.environ['CUDA_VISIBLE_DEVICES'] = '{machine.uuids[0]}'; print(*cuda())"
    assert run(machine, code, "--on", 2).finish() == [machine.uuids[2]]


def test_the_script_then_reads_the_card_that_it_has(machine):
    code = "name = 'CUDA_VISIBLE_DEVICES'; os.environ[name] = '0'; cuda(); print(os.environ[name])"
    assert run(machine, code, "--on", 2).finish() == ["2"]


def test_lines_that_all_name_gpu_0_spread_over_the_gpus(machine, tasks):
    tasks.write(*(f"CUDA_VISIBLE_DEVICES=0 {line}" for line in tasks.gated("abcd")))
    batch = machine.start("batch", tasks.path)
    until(lambda: len(machine.starts()) == 4)
    tasks.open_gate()
    assert batch.wait() == 0
    assert {start["gpus"][0]["uuid"] for start in machine.starts()} == set(machine.uuids)


@pytest.mark.parametrize("command", [["each", "-n", 2], ["submit"], ["rank"]])
def test_every_command_confines(machine, command):
    rank = {"OMPI_COMM_WORLD_LOCAL_RANK": 0, "OMPI_COMM_WORLD_LOCAL_SIZE": 1}
    job = ["env", "CUDA_VISIBLE_DEVICES=0", "simjob"]
    result = machine.run(*command, "--on", "2,3", "--", *job, env=rank)
    assert result.returncode == 0, result
    until(lambda: len(machine.starts()) == (2 if "each" in command else 1))
    assert {start["gpus"][0]["uuid"] for start in machine.starts()} <= set(machine.uuids[2:])


def test_use_confines(machine):
    code = """
        import gpulease
        gpulease.use(on=2)
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        print(*cuda())
    """
    assert Script(machine, code).finish() == [machine.uuids[2]]


def test_a_gpu_that_is_lost_meanwhile_does_not_shift_the_next_step(machine):
    script = run(machine, "pause('first'); subprocess.run('simjob', check=True)", "--on", 1)
    script.wait_for("first")
    expected = machine.uuids[1]
    machine.set("gpu 0 lost 999")
    assert script.finish() == ["first", expected]


@pytest.mark.parametrize(
    ("lines", "options"), [([], ["--mps"]), (["gpu 0 lost 999"], [])], ids=["mps", "lost"]
)
def test_the_variable_is_an_integer_where_the_hook_makes_that_safe(machine, lines, options):
    expected = machine.uuids[2]
    machine.set(*lines)
    code = "print(int(os.environ['CUDA_VISIBLE_DEVICES']), *cuda())"
    assert run(machine, code, "--on", 2, *options).finish() == ["2", expected]
    result = machine.run(
        "run", "--no-hook", "--on", 2, *options, "printenv", "CUDA_VISIBLE_DEVICES"
    )
    assert result.stdout.strip() == expected


def test_without_the_hook_a_stray_is_told_and_recorded(machine):
    machine.overlap_expected = True
    launcher = ["gpulease", "run", "--no-hook", "--vram", "4G", "--on", 1]
    job = machine.simjob(launcher=[*launcher, "env", "CUDA_VISIBLE_DEVICES=0"])
    assert job.wait_started() == [0]
    until(lambda: "is on GPU 0, outside the job's lease" in job.stderr)
    assert job.finish() == 0
    assert machine.history()[0]["strayed"]


def test_a_job_that_cannot_load_the_hook_still_has_its_gpus(machine):
    """As in a container that inherits the variables but not the file."""
    job = ["env", "CUDA_INJECTION64_PATH=/missing/gpulease/hook.so", "simjob"]
    result = machine.run("run", "--on", 2, *job)
    assert (result.stdout.split(), result.stderr) == ([machine.uuids[2]], "")


@pytest.mark.parametrize("flags", ["-fsanitize=address", "-static", "-m32 -nostdlib -static"])
def test_programs_that_a_preloaded_library_would_break_run(machine, flags):
    bare = 'void _start(void) { __asm__("int $0x80" :: "a"(1), "b"(0)); }'
    source = bare if "-m32" in flags else "int main(void) { return 0; }"
    program = machine.work_dir / "program"
    built = subprocess.run(
        ["cc", *flags.split(), "-xc", "-", "-o", program], input=source, text=True, check=False
    )
    if built.returncode or machine.execute(program).returncode:
        pytest.skip("this machine cannot run such a program")
    result = machine.run("run", program, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (result.returncode, result.stderr) == (0, "")


def test_the_hooks_variable_names_no_file_so_that_ncu_starts(machine):
    value = machine.run("run", "printenv", "CUDA_INJECTION64_PATH").stdout.strip()
    assert value.endswith("hook.so") and not os.path.exists(value)


@pytest.mark.machine("one")
def test_under_auto_a_run_from_python_nests(machine):
    code = """
        cuda()
        command = ["gpulease", "run", "--wait", "0", "--share", "simjob", "--share"]
        subprocess.run(command, env=dict(os.environ), check=True)
    """
    shell = ["sh", "-c", 'eval "$(gpulease auto)" && exec "$@"', "sh"]
    assert Script(machine, code, *shell).finish() == machine.uuids


@pytest.mark.machine("one")
def test_a_child_of_use_that_has_started_cuda_keeps_the_gpu(machine):
    code = """
        import gpulease
        gpulease.use()
        subprocess.run(["simjob", "--no-context", "--gate", "-"])
    """
    script = Script(machine, code)
    until(machine.starts)
    script.process.signal(signal.SIGKILL)
    script.process.wait()
    assert machine.run("run", "--wait", 0, "true").returncode == 75
    script.resume()
    assert machine.run("run", "true").returncode == 0


@pytest.mark.parametrize(("options", "promise"), [("", None), ("vram='3G'", 3 << 30)])
@pytest.mark.parametrize("child", ["simjob", '{python} -c "import gpulease; gpulease.use({})"'])
def test_a_child_that_asks_after_the_lease_gets_the_same_terms(machine, child, options, promise):
    command = "read line; exec " + child.format(options, python=sys.executable)
    code = f"import gpulease; gpulease.use({options}); subprocess.Popen({command!r}, shell=True)"
    script = Script(machine, code)
    script.process.wait()
    script.resume()
    until(lambda: not machine.status()["leases"] and len(machine.history()) == 2)
    terms = [(line["share"], line.get("vram_bytes")) for line in machine.history()]
    assert terms == [(bool(promise), promise)] * 2


@pytest.mark.machine("one")
@pytest.mark.parametrize(
    "ending", ["subprocess.Popen(command); os._exit(0)", "os.execvp('sh', command)"]
)
def test_a_child_of_use_that_starts_cuda_after_the_lease_queues_again(machine, ending):
    code = f"""
        import gpulease
        gpulease.use()
        command = ["sh", "-c", "echo loading; read line; exec simjob --name child"]
        {ending}
    """
    script = Script(machine, code)
    until(lambda: "loading" in script.process.stdout)
    successor = machine.job()
    successor.wait_started()
    script.resume()
    until(lambda: "waiting as" in script.process.stderr)
    assert len(machine.starts()) == 1
    successor.finish()
    until(lambda: machine.starts()[-1]["name"] == "child")
