"""A storm of leases and accidents. Prints what happened as JSON.

    storm.py BUILD SEED LEASES LOG [LD_PRELOAD]

The jobs' log is copied to LOG, where a double booking can be traced.

It must be the init of a PID namespace, with mounts of its own: every process that it can signal is
then one that it started, and its small disk disappears with it. The seed fixes what is started and
what goes wrong in which order; the kernel's scheduling still differs from run to run.
"""

from __future__ import annotations

import itertools
import json
import math
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import storm_work
from effort import lasting_litter
from rig import Machine
from sim import overlap

AT_ONCE = 24
LEASES_A_ROUND = 2500
CALM_LEASES = 500  # in which there is no wipe, so that what is leaked stays to be found
PATIENCE_S = 120
MACHINE = ("four", f"gpus {storm_work.GPUS}", "linger 5")

# What a process may fail with, if it met that accident. Any other failure is a fault.
EXCUSES = {
    "impatient": "no GPU within",
    "full disks": "No space left on device|cannot be parked: .*(record itself|has not reached)",
    "hangs": "driver has not answered",
    "lost GPUs": "still work|is failing|simjob: cu|hides every GPU|shows this process no GPU"
    "|answered only one of"
    "|given to rank .* has failed|enclosing lease .*(has|allows) ",
    "wipes": "enclosing lease .* was deleted|state folder .*No such file|is not a live lease"
    "|no GPU within .* record is missing|cannot be parked: the state folder was deleted"
    "|cannot be parked: .*(record itself|has not reached)",
    "SIGSTOP": "arrive|not answer|stopped answering|cannot be parked: a process is stopped",
    "SIGKILL": "",
}
# To a reader that is attached already, a failing driver looks like the loss of every GPU.
EXCUSES["driver faults"] = "NVML does not start|" + EXCUSES["lost GPUs"]
# Accepted jobs wait all else out. One that has started may still meet a lost GPU itself.
EXCUSES_ONCE_ACCEPTED = {"lost GPUs": "simjob: cu", "SIGKILL": ""}
MEMORY_S = 0.5  # a reading of the driver outlasts the trouble that it shows


@dataclass
class Launch:
    words: list[str]
    stderr: int
    began_s: float
    met: set[str]


class Storm:
    def __init__(self, machine: Machine, seed: int, preload: str) -> None:
        self.machine, self.dice = machine, random.Random(seed)
        self.disk = machine.root / "disk"
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", self.disk], check=True)
        machine.state_dir = self.disk / "state"
        machine.env["GPULEASE_DIR"] = str(machine.state_dir)
        machine.load(*MACHINE)
        machine.configure("driver_timeout = 3s", "cooldown = 0.2s")
        homes = machine.root / "homes"
        homes.mkdir()
        homes.chmod(0o1777)
        self.env = machine.env | {"LD_PRELOAD": preload, "STORM_HOMES": str(homes)}
        self.log = machine.log.open("rb")
        self.leases = 0
        self.running: dict[int, Launch] = {}
        self.due: list[tuple[float, Callable[[], object]]] = []
        self.troubles = itertools.cycle(
            [self.lose_gpu, self.fill_disk, self.hang, self.wipe, self.fail_driver, self.stop_many]
        )
        self.ends_s: dict[str, float] = {}  # of the last trouble of each kind
        self.events: Counter[str] = Counter()
        self.endings: Counter[str] = Counter()
        self.faults: list[str] = []

    # Work

    def launch(self) -> None:
        words, is_contained = storm_work.choose(self.dice)
        stderr = os.memfd_create("stderr")
        files = [
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            (os.POSIX_SPAWN_DUP2, stderr, 2),
        ]
        met = {name for name, end_s in self.ends_s.items() if time.monotonic() < end_s + MEMORY_S}
        met |= {"impatient"} if "--wait" in " ".join(words) else set()
        pid = os.posix_spawnp(words[0], words, self.env, file_actions=files, setpgroup=0)
        self.running[pid] = Launch(words, stderr, time.monotonic(), met)
        self.events.update(launches=1, contained=is_contained)

    def judge(self, launch: Launch, status: int) -> None:
        said = os.pread(launch.stderr, 4096, 0).decode(errors="replace")
        os.close(launch.stderr)
        is_accepted = storm_work.ACCEPTED in said
        self.events["accepted jobs"] += 2 * is_accepted
        known = EXCUSES_ONCE_ACCEPTED if is_accepted else EXCUSES
        excuses = (name for name in known if name in launch.met and re.search(known[name], said))
        ending = next(excuses, None) if status else "done"
        self.endings[ending or "unexplained"] += 1
        if not ending:
            self.faults.append(f"status {status}, after {launch.met}: {said!r} from {launch.words}")

    def step(self) -> bool:
        """Attends to what has ended or is due. Returns whether any process is left."""
        now_s = time.monotonic()
        for entry in [entry for entry in self.due if entry[0] <= now_s]:
            self.due.remove(entry)
            entry[1]()
        self.leases += self.log.read().count(b'"start"')
        for launch in self.running.values():
            if now_s - launch.began_s > PATIENCE_S:
                raise TimeoutError(f"never ended: {launch.words}")
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if pid in self.running:
            self.judge(self.running.pop(pid), os.waitstatus_to_exitcode(status))
        elif not pid:
            time.sleep(0.002)
        return True

    # Accidents

    def later(self, delay_s: float, deed: Callable[[], object]) -> None:
        self.due.append((time.monotonic() + delay_s, deed))

    def strike(self, number: signal.Signals, choice: float, pause_s: float) -> None:
        """Signals one process of one launch, or now and then all of them."""
        if not self.running:
            return
        leader = list(self.running)[int(choice * len(self.running))]
        targets = [*family_of(leader), -leader]
        target = targets[int(choice * 1e6) % len(targets)]
        self.running[leader].met.add(number.name)
        self.events[number.name] += send(target, number)
        if number == signal.SIGSTOP:
            self.later(pause_s, partial(send, target, signal.SIGCONT))

    def trouble(self, name: str, duration_s: float, cure: Callable[[], object]) -> None:
        def end() -> None:
            cure()
            self.ends_s[name] = time.monotonic()

        self.ends_s[name] = math.inf
        for launch in self.running.values():
            launch.met.add(name)
        self.events[name] += 1
        self.later(duration_s, end)

    def lose_gpu(self) -> None:
        # The last: losing another renumbers CUDA's devices under jobs that have not started CUDA.
        self.machine.set(f"gpu {storm_work.GPUS - 1} lost 999")
        self.trouble("lost GPUs", 0.3, partial(self.machine.load, *MACHINE))

    def hang(self) -> None:
        self.machine.set("fault nvmlDeviceGetMemoryInfo hang")
        outlasts_timeout = self.events["hangs"] % 4 == 0
        self.trouble(
            "hangs", 3.5 if outlasts_timeout else 0.3, partial(self.machine.load, *MACHINE)
        )

    def fail_driver(self) -> None:
        self.machine.set("fault nvml 999")
        self.trouble("driver faults", 0.5, partial(self.machine.load, *MACHINE))

    def stop_many(self) -> None:
        """Stops every other launch whole, with all its waiters."""
        leaders = list(self.running)[::2]
        for leader in leaders:
            self.running[leader].met.add("SIGSTOP")
            send(-leader, signal.SIGSTOP)
        self.trouble("mass stops", 1.5, lambda: [send(-pid, signal.SIGCONT) for pid in leaders])

    def fill_disk(self) -> None:
        filler = self.disk / "filler"
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(1 << 20)):
                continue
        self.trouble("full disks", 0.1, filler.unlink)

    def wipe(self) -> None:
        shutil.rmtree(self.machine.state_dir, ignore_errors=True)
        self.trouble("wipes", 0, lambda: None)

    # Rounds

    def rage(self, leases: int, trouble_every: int) -> None:
        goal, next_trouble = self.leases + leases, self.leases + trouble_every
        while self.leases < goal:
            if len(self.running) < AT_ONCE:
                self.launch()
                (number,) = self.dice.choices([0, signal.SIGKILL, signal.SIGSTOP], [70, 20, 10])
                blow = (self.dice.random(), self.dice.choice([0.01, 0.1, 0.1, 1.5]))
                if number:
                    self.later(0.02 * self.dice.random(), partial(self.strike, number, *blow))
            is_troubled = math.inf in self.ends_s.values()
            if next_trouble <= self.leases < goal - CALM_LEASES and not is_troubled:
                next(self.troubles)()
                next_trouble = self.leases + trouble_every
            self.step()

    def calm_down(self) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while self.step() or self.due:
            if time.monotonic() > deadline:
                raise TimeoutError("a process whose launcher was killed never ended")

    def audit(self) -> None:
        """Every GPU can be had, and nothing is left but files of a bounded size and the history."""
        machine = self.machine
        everything = machine.run("run", f"--gpus={storm_work.GPUS}", "--wait=10", "true")
        status = machine.status()
        left = lasting_litter(machine)
        board_bytes = sum(path.stat().st_size for path in machine.state_dir.glob("v*/board"))
        if everything.returncode or status["leases"] or status["queue"]:
            self.faults.append(f"a GPU or a place has leaked: {everything}, {status}")
        if left or board_bytes > 16384:
            self.faults.append(f"state has grown: {left}, and a board of {board_bytes} bytes")
        for user in storm_work.USERS:
            env = {"XDG_STATE_HOME": f"{self.env['STORM_HOMES']}/{user}"}
            jobs = json.loads(machine.run("logs", "--json", user=user, env=env).stdout)
            if stuck := [job for job in jobs if job["state"] in ("pending", "queued", "running")]:
                self.faults.append(f"accepted jobs never ended: {stuck}")
        self.events["audits"] += 1


def family_of(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield from family_of(int(child))


def send(pid: int, number: int) -> bool:
    with suppress(ProcessLookupError):
        os.kill(pid, number)
        return True
    return False


def main() -> None:
    assert os.getpid() == 1, __doc__
    build, seed, leases, kept_log, *preload = sys.argv[1:]
    began_s = time.monotonic()
    with Machine(Path(build)) as machine:
        machine.overlap_expected = True
        storm = Storm(machine, int(seed), "".join(preload))
        try:
            while storm.leases < int(leases) and len(storm.faults) < 20:
                storm.rage(min(LEASES_A_ROUND, int(leases)), min(int(leases) // 16, 300))
                storm.calm_down()
                storm.audit()
        except TimeoutError as error:
            storm.faults.append(f"{error}\n{machine.run('status', '--all').stdout}")
        finally:
            subprocess.run(["umount", "--lazy", storm.disk], check=True)
        starts, log = machine.starts(), machine.log.read_text()
        Path(kept_log).write_text(log)
        report = {
            "seed": int(seed),
            "seconds": round(time.monotonic() - began_s),
            "leases": len(starts),
            "users": len({start["uid"] for start in starts}),
            "through": Counter(start["name"] for start in starts),
            "kinds": Counter(start["kind"] for start in starts),
            "events": storm.events
            + Counter(parkings=log.count('"checkpointed"'), resumptions=log.count('"restoring"')),
            "endings": storm.endings,
            "faults": storm.faults,
            "double_bookings": overlap.check(log),
        }
    json.dump(report, sys.stdout)


if __name__ == "__main__":
    main()
