"""The pieces of work that are timed. Each gives one figure, or None if the peer cannot do it."""

from __future__ import annotations

import fcntl
import itertools
import shlex
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from peers import TRUE, BareWrapper, FlockLoop, Floor, Gpulease, Peer, TaskSpooler
from rig import Machine, until

PATIENCE_S = 600


def repeat_s(machine: Machine, count: int, at_once: int, *command: object) -> float:
    result = machine.execute("bench-repeat", count, at_once, *command, timeout_s=PATIENCE_S)
    assert result.returncode == 0, result
    return float(result.stdout)


def scaled(peer: Peer, count: int) -> int:
    return count // 20 if peer.is_slow else count


def run_true_ms(peer: Peer) -> float | None:
    if (run := peer.run()) is None:
        return None
    count = scaled(peer, 500)
    return 1000 * repeat_s(peer.machine, count, 1, *run, TRUE) / count


def cold_run_ms(gpus: int) -> Callable[[Peer], float | None]:
    """With no reading to reuse, and driver calls that take as long as they did on an H100."""

    def measure(peer: Peer) -> float | None:
        machine, times_s = peer.machine, []
        machine.load("one", f"gpus {gpus}", "costs measured")
        for _ in range(9):
            machine.forget_readings()
            times_s.append(repeat_s(machine, 1, 1, "gpulease", "run", "-q", TRUE))
        return 1000 * statistics.median(times_s)

    return measure


def submit_ms(peer: Peer) -> float | None:
    """Until the call returns, with every GPU taken."""
    submit = {Gpulease: ["gpulease", "submit"], TaskSpooler: ["tsp"]}.get(type(peer))
    return submit and 1000 * repeat_s(peer.machine, 200, 1, *submit, "sleep", 1000) / 200


def submitters_s(peer: Peer) -> float | None:
    if (run := peer.run()) is None:
        return None
    count = scaled(peer, 1000)
    return repeat_s(peer.machine, count, 32, *run, TRUE) * 1000 / count


def batch_s(peer: Peer, task: str = TRUE) -> float | None:
    count = scaled(peer, 1000)
    tasks = peer.machine.work_dir / "tasks"
    tasks.write_text(f"{task}\n" * count)
    if (command := peer.batch(tasks)) is None:
        return None
    return repeat_s(peer.machine, 1, 1, "sh", "-c", command) * 1000 / count


def shell_batch_s(peer: Peer) -> float | None:
    return batch_s(peer, f"{TRUE} >/dev/null")


def report_s(peer: Peer) -> float | None:
    """A million copies of one job's line, each with an id of its own."""
    machine = peer.machine
    machine.run("run", TRUE)
    (history,) = machine.state_dir.glob("history-*.jsonl")
    before, after = history.read_text().split(machine.history()[0]["id"])
    with history.open("w") as lines:
        lines.writelines(f"{before}{i + 1:08d}{after}" for i in range(1_000_000))
    return repeat_s(machine, 1, 1, "gpulease", "report")


def half_seconds_s(peer: Peer) -> float | None:
    """The machine checks afterwards that none overlapped."""
    return repeat_s(peer.machine, 32, 32, "gpulease", "run", "-q", "simjob", "--seconds", 0.5)


def await_calm() -> None:
    """Not every peer can say how many are queued, so this waits until they stop arriving."""

    def busy_share() -> float:
        samples = []
        for _ in range(2):
            samples.append([int(n) for n in Path("/proc/stat").read_text().split()[1:9]])
            time.sleep(0.2)
        ticks = [after - before for before, after in zip(*samples)]
        return 1 - (ticks[3] + ticks[4]) / max(sum(ticks), 1)

    deadline = time.monotonic() + 60
    while busy_share() > 0.3 and time.monotonic() < deadline:
        continue


def fill_queue(machine: Machine, count: int, *command: object) -> None:
    words = shlex.join(map(str, command))
    script = f"for i in $(seq {count}); do {words} & done; echo started; wait"
    shell = machine.spawn("sh", "-c", script)
    until(lambda: "started" in shell.stdout, timeout_s=PATIENCE_S)
    await_calm()


def gaps_ms(log: Path) -> list[float]:
    spans = sorted(tuple(map(float, line.split())) for line in log.read_text().splitlines())
    return [1000 * (after[0] - before[1]) for before, after in itertools.pairwise(spans)]


def hand_off_ms(waiters: int) -> Callable[[Peer], float | None]:
    """From one job's end to the next one's start on one GPU: the median of the first 200."""

    def measure(peer: Peer) -> float | None:
        machine, run = peer.machine, peer.run()
        most = {Gpulease: 10_000, Floor: 10_000, TaskSpooler: 1000, BareWrapper: 0}.get(
            type(peer), 32
        )
        if run is None or waiters > most:
            return None
        log, gate = machine.work_dir / "stamps", machine.work_dir / "gate"
        log.touch()
        # With jobs that take no time, a polling peer's waiters would all find the GPU free.
        polls = peer.is_slow or isinstance(peer, FlockLoop)
        stamp = [machine.build / "bin/bench-stamp", log, *(["sleep", 0.1] if polls else [])]
        if isinstance(peer, Floor):
            repeat_s(machine, 200, 1, *stamp)
            return statistics.median(gaps_ms(log))
        with gate.open("w") as closed:
            fcntl.flock(closed, fcntl.LOCK_EX)
            machine.spawn(*run, "sh", "-c", f"touch held; flock {gate} true")
            until((machine.work_dir / "held").exists)
            fill_queue(machine, waiters, *run, *stamp)
        wanted = min(waiters, 10 if polls else 200)
        while log.read_text().count("\n") < wanted:
            time.sleep(0.3)
        return statistics.median(gaps_ms(log)[:wanted])

    return measure


def sweep_ms(waiters: int, request: str) -> Callable[[Peer], float | None]:
    """For each job, to submit it while every GPU is taken and then to serve it. `request` is shell
    text in which $i counts the jobs."""

    def measure(peer: Peer) -> float | None:
        machine = peer.machine
        blocker = machine.job("--gpus=all")
        blocker.wait_started()
        script = f"for i in $(seq {waiters}); do gpulease submit {request} {TRUE}; done"
        began_s = time.monotonic()
        # The rig's own wait would search all of /proc for orphans, many times a second.
        submitter = machine.spawn("sh", "-c", script)
        assert submitter.popen.wait(PATIENCE_S) == 0
        jobs = submitter.stdout.split()
        blocker.open_gate()
        assert machine.start("wait", *jobs).popen.wait(PATIENCE_S) == 0
        assert len(jobs) == waiters
        return 1000 * (time.monotonic() - began_s) / waiters

    return measure


# Each asks for over half a GPU, so that all three run one job on each GPU at a time.
SWEEPS = {
    "alike": "--vram 60G",
    "priority": "--vram 60G --priority $((i * 7919 % 10007))",
    "vram": "--vram $((60000 - i))M",
}


def c_loop_ms(peer: Peer) -> float | None:
    return float(peer.machine.execute("bench-lease_loop", 5000).stdout) / 5


def python_loop_ms(peer: Peer) -> float | None:
    script = """
import gpulease, time
began = time.perf_counter()
for _ in range(5000):
    with gpulease.acquire():
        pass
print(time.perf_counter() - began)"""
    env = {"PYTHONPATH": Path(__file__).parents[1] / "python"}
    return float(peer.machine.execute(sys.executable, "-c", script, env=env).stdout) / 5


def after_outsider_ms(peer: Peer) -> float | None:
    """The worst of ten."""
    machine, delays = peer.machine, []
    for round_ in range(10):
        outsider = machine.outsider(0)
        job = machine.job()
        job.wait_queued()
        time.sleep(0.1 + 0.011 * round_)
        ended_ns = time.monotonic_ns()
        outsider.open_gate()
        job.wait_started()
        delays.append((machine.starts()[-1]["ns"] - ended_ns) / 1e6)
        job.finish()
    return max(delays)


def status_ms(peer: Peer) -> float | None:
    peer.machine.load("dgx2")
    fill_queue(peer.machine, 1016, "gpulease", "run", "-q", "simjob", "--seconds", 1000)
    assert len(peer.machine.status()["queue"]) == 1000
    return 1000 * repeat_s(peer.machine, 50, 1, "gpulease", "status") / 50


def front_waiter(machine: Machine) -> list[Path]:
    """The /proc folders of the waiter that works hardest: its wrapper, keeper and reader."""
    machine.job().wait_started()
    waiter = machine.job()
    waiter.wait_queued()
    time.sleep(1.5)
    return [Path("/proc", str(pid)) for pid in (waiter.pid, *waiter.descendants())]


def waiter_cpu_percent(peer: Peer) -> float | None:
    processes = front_waiter(peer.machine)
    spent_ns = []
    for pause_s in (3, 0):
        spent_ns.append(sum(int((p / "schedstat").read_text().split()[0]) for p in processes))
        time.sleep(pause_s)
    return (spent_ns[1] - spent_ns[0]) / 3e7


def waiter_mib(peer: Peer) -> float | None:
    lines = [
        line.split()
        for process in front_waiter(peer.machine)
        for line in (process / "smaps_rollup").read_text().splitlines()
    ]
    return sum(int(line[1]) for line in lines if line[0] == "Pss_Anon:") / 1024


@dataclass
class Work:
    key: str
    title: str
    unit: str
    measure: Callable[[Peer], float | None]
    slots: int = 4
    rounds: int = 5
    has_peers: bool = True


WORKS = [
    Work("run", "run true", "ms", run_true_ms),
    Work("submit", "queueing a detached job", "ms", submit_ms),
    Work("submitters", "1,000 jobs from 32 submitters", "s", submitters_s),
    Work("batch", "a list of 1,000 tasks", "s", batch_s),
    Work("handoff", "hand-off, 32 waiters", "ms", hand_off_ms(32), slots=1, rounds=9),
    Work("handoff-1000", "hand-off, 1,000 waiters", "ms", hand_off_ms(1000), slots=1, rounds=3),
    Work("handoff-10000", "hand-off, 10,000 waiters", "ms", hand_off_ms(10_000), slots=1, rounds=3),
    *(
        Work(f"{key}-{n}", f"{n:,} waiters ({key}), for each", "ms", sweep_ms(n, text), 4, 3, False)
        for n in (1500, 10_000)
        for key, text in SWEEPS.items()
    ),
    Work("cold-1", "a cold run true, 1 GPU", "ms", cold_run_ms(1), rounds=3, has_peers=False),
    Work("cold-8", "a cold run true, 8 GPUs", "ms", cold_run_ms(8), rounds=3, has_peers=False),
    Work("batch-shell", "1,000 tasks that need a shell", "s", shell_batch_s, has_peers=False),
    Work("report", "report on a million leases", "s", report_s, rounds=3, has_peers=False),
    Work("ideal", "32 jobs of 0.5 s on 4 GPUs", "s", half_seconds_s, rounds=3, has_peers=False),
    Work("c", "acquire and release in C", "ms", c_loop_ms, has_peers=False),
    Work("python", "acquire and release in Python", "ms", python_loop_ms, has_peers=False),
    Work("outsider", "start after one's own outside job", "ms", after_outsider_ms, 1, 1, False),
    Work("status", "status, 16 GPUs and 1,000 waiters", "ms", status_ms, 4, 3, False),
    Work("waiter-cpu", "the front waiter's CPU", "%", waiter_cpu_percent, 1, 1, False),
    Work("waiter-memory", "the front waiter's private memory", "MiB", waiter_mib, 1, 1, False),
]
