"""--vram auto: a share whose promise follows the job."""

import re
import sys

import pytest
from rig import GIB, until
from rig.parking import lease_of
from rig.python import PRELUDE, Script

pytestmark = pytest.mark.machine("one")
GROWS = "allocate(0, {}); pause('first'); allocate(0, {}); pause('second')"


def start(machine, code, *request, label="worker"):
    return Script(
        machine, code, "gpulease", "run", "--vram", "auto", "--label", label, *request, "--"
    )


@pytest.mark.parametrize(
    "launcher",
    [
        "gpulease run --vram auto --label worker",
        "gpulease run --vram ' Auto' --label worker --late",
        "gpulease run --vram auto --label worker --mps",
        "gpulease each --vram auto --label worker",
        "OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1 gpulease rank --vram auto --label worker",
        'eval "$(gpulease auto --vram auto --label worker)";',
        "",
    ],
)
def test_the_promise_starts_modestly_and_grows(machine, launcher):
    code = "" if launcher else "import gpulease; gpulease.use(vram='auto', label='worker'); "
    code += "allocate(0, 30); assert 'CUPY_GPU_MEMORY_LIMIT' not in os.environ"
    Script(machine, code, "sh", "-c", f'{launcher} "$@"', "sh").finish()
    assert 30 * GIB < until(machine.history)[-1]["vram_bytes"] < 36 * GIB


def test_what_has_grown_is_promised_to_nobody_else(machine):
    script = start(machine, GROWS.format(1, 50))
    script.wait_for("first")
    assert lease_of(machine)["vram_bytes"] == 2 * GIB
    script.resume()
    script.wait_for("second")
    assert machine.run("run", "--wait", 0, "--vram", "30G", "true").returncode == 75
    assert machine.run("run", "--wait", 0, "--vram", "20G", "true").returncode == 0


def test_it_starts_from_what_like_jobs_have_needed(machine):
    start(machine, "allocate(0, 10)").finish()
    for label, least, most in [("worker", 10.5, 12), ("another", 2, 2)]:
        start(machine, "pause('here')", label=label).wait_for("here")
        assert least * GIB <= lease_of(machine, label)["vram_bytes"] <= most * GIB


def test_it_waits_for_a_neighbours_promise_and_nothing_new_gets_in(machine):
    neighbour = machine.job("--vram", "60G")
    neighbour.wait_started()
    script = start(machine, "allocate(0, 40); print('grown')")
    assert until(lambda: machine.status()["queue"])[0]["extends"] == lease_of(machine)["id"]
    job, shown = lease_of(machine)["id"], machine.run("status").stdout
    assert re.search(rf"^{job} .* GiB more .* to grow: ", shown, re.MULTILINE), shown
    assert "waits     to grow: " in machine.run("status", job).stdout
    assert machine.run("run", "--wait", 1.5, "--vram", "1G", "true").returncode == 75
    neighbour.finish()
    assert script.finish() == ["grown"]


@pytest.mark.parametrize("gib", [77, 100])
def test_what_no_neighbour_could_make_room_for_fails(machine, gib):
    machine.set("gpu 0 process graphics 900 3000")
    script = start(machine, f"allocate(0, {gib})")
    script.finish(1)
    assert "could not give it" in script.process.stderr


def test_it_waits_for_an_outsider_and_grows_on_a_gpu_that_is_excluded_meanwhile(machine):
    script = start(machine, GROWS.format(1, 60))
    script.wait_for("first")
    outsider = machine.outsider(0, "30G")
    machine.configure("exclude_gpus = 0")
    script.resume()
    queued_ms = until(lambda: machine.status()["queue"])[0]["queued_ms"]
    until(lambda: machine.status()["now_ms"] > queued_ms + 2000)
    outsider.finish()
    script.wait_for("second")


def test_a_job_that_once_filled_the_gpu_beside_a_desktop_starts_again(machine):
    machine.set("gpu 0 process graphics 900 700")
    for _ in range(2):
        start(machine, "allocate(0, 76)", "--wait", 0).finish()


def test_of_two_jobs_that_outgrow_the_gpu_one_is_parked(machine):
    machine.set("gpu 0 memory 12288")
    older, younger = (start(machine, GROWS.format(3, 5), label=label) for label in "ab")
    older.wait_for("first"), younger.wait_for("first")
    older.resume()
    older.wait_for("second")
    assert lease_of(machine, "b")["parked"]
    younger.resume()
    older.finish()
    assert younger.finish() == ["first", "second"]


def test_a_batch_whose_tasks_all_wait_runs_the_youngest_again(machine, tasks):
    code = """
import time
allocate(0, 20)
open("ready" + os.environ["GPULEASE_TASK"], "w")
while not all(os.path.exists(f"ready{task}") for task in (1, 2, 3)):
    time.sleep(0.01)
allocate(0, 40)
"""
    (machine.work_dir / "task.py").write_text(PRELUDE + code)
    tasks.write(*(f"{sys.executable} task.py {number}" for number in range(3)))
    result = machine.run("batch", "--vram", "auto", "-j", 3, tasks.path, timeout_s=60)
    assert result.returncode == 0 and "3 of 3" in result.stderr, result
    assert len(machine.history()) > 3


def test_a_batch_runs_as_many_tasks_as_it_has_cpus(machine, tasks):
    tasks.write(*tasks.gated("abc"))
    batch = machine.spawn("taskset", "-c", "0", "gpulease", "batch", "--vram", "auto", tasks.path)
    until(tasks.started)
    status = machine.status()
    assert (len(status["leases"]), status["queue"]) == (1, [])
    tasks.open_gate()
    assert batch.wait() == 0


@pytest.mark.parametrize(("lines", "options"), [(["driver 525.60.13"], []), ([], ["--no-hook"])])
def test_where_the_hook_cannot_count_it_takes_a_whole_gpu(machine, lines, options):
    machine.set(*lines)
    job = machine.job("--vram", "auto", *options)
    assert not job.lease()["share"]
    until(lambda: "takes a whole GPU" in job.stderr)


@pytest.mark.parametrize(("size", "is_named"), [("1G", True), ("50G", False)])
def test_a_batch_of_whole_leases_that_used_little_names_it(machine, tasks, size, is_named):
    tasks.write(*tasks.quick("ab", f"--memory {size}"))
    summary = machine.run("batch", tasks.path).stderr
    assert (
        "no task used more than 1.5 GiB, 2% of its GPU; with --vram auto" in summary
    ) == is_named, summary
