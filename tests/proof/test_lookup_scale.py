"""`status ID`, `set`, `park` and `resume` in a crowd. The times are printed, not asserted."""

import json
import statistics
import textwrap

import pytest
from effort import sized
from rig.detached import inspect, submit
from rig.python import Script
from test_scale import gather

pytestmark = pytest.mark.machine("four", "gpus 16")

TIMER = """
    import gpulease, json, time
    def command(*words):
        subprocess.run(["gpulease", *words], stdout=subprocess.DEVNULL, check=True)
    works = {
        "status ID": lambda job, n: command("status", job),
        "status START": lambda job, n: command("status", job[:6]),
        "set --time": lambda job, n: command("set", job, f"--time={n + 1}h"),
        "set --priority": lambda job, n: command("set", job, f"--priority={n + 1}"),
        "status(id)": lambda job, n: gpulease.status(job),
        "change(time)": lambda job, n: gpulease.change(job, time=f"{n + 1}h"),
    }
    times = {}
    def timed(name, work, *arguments):
        time.sleep(PAUSE_S)
        began_s = time.monotonic()
        work(*arguments)
        times.setdefault(name, []).append(time.monotonic() - began_s)
    for name, work in works.items():
        for kind, job in JOBS.items():
            for n in range(9):
                timed(f"{name}, {kind}", work, job, n)
    for kind, job in JOBS.items():
        for n in range(9):
            timed(f"park, {kind}", command, "park", "-q", job)
            timed(f"resume, {kind}", command, "resume", "-q", job)
            while gpulease.status(job)["state"] not in ("running", "queued"):
                time.sleep(0.01)
    print(json.dumps(times))
"""


def measure(machine, jobs):
    """The median of each, in milliseconds."""
    code = f"JOBS, PAUSE_S = {jobs!r}, {sized(0, 0.1)}\n{textwrap.dedent(TIMER)}"
    process = Script(machine, code).process
    assert process.wait(300) == 0, process
    return {name: 1000 * statistics.median(s) for name, s in json.loads(process.stdout).items()}


def test_one_job_is_shown_and_changed_in_a_crowd(machine):
    submit(machine, "--on=0", "sleep", 3600)
    # Nobody else wants GPU 15, so the job gets it back each time that it is resumed.
    jobs = {
        kind: submit(machine, f"--on={gpu}", "sleep", 3600)
        for kind, gpu in [("running", 15), ("waiting", 0)]
    }
    alone = measure(machine, jobs)
    waiters, leases = sized((300, 100), (10_000, 1000))
    gather(machine, "pass", waiters, "--on=0")
    gather(machine, "stay", leases, "--vram=900M", "--on=1-14")
    for name, crowded_ms in measure(machine, jobs).items():
        print(f"\n  {name}: {alone[name]:.2f} ms alone, {crowded_ms:.2f} ms in the crowd", end="")
    for job in jobs.values():
        shown = inspect(machine, job)
        assert (shown["priority"], shown["time_ms"]) == (9, 9 * 3_600_000)
    assert "GPU 0 leased" in inspect(machine, jobs["waiting"])["reason"]
