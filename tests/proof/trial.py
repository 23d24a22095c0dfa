"""One trial of the crash sweep: a story on a one-GPU machine, in which the victim is harmed once.

Jobs make no context, so that the driver cannot hide a fault in the locking. Trials mostly sleep, so
each has a machine and a state folder of its own, and many run at once.
"""

from __future__ import annotations

import errno
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from effort import as_user, litter
from rig import ALICE, BOB, CAROL, Machine
from sim import overlap

HARMS = {"kill": int(signal.SIGKILL), "stop": int(signal.SIGSTOP)} | {
    name: -getattr(errno, name) for name in ("ENOSPC", "EMFILE", "ENOMEM", "EINTR", "EIO")
}
JOB = ["simjob", "--no-context", "--gate", "-"]
DEADLINE_S = 40
CHANCE_S = 0.15  # what a thawed victim is given to do wrong in


class Blow(NamedTuple):
    harm: str
    task: int = 0
    call: int = 0  # 0: only count the calls


class Actor:
    """A process whose job stays until it is let go, and all that it has said."""

    def __init__(self, command: list[str], env: dict[str, str], user: int) -> None:
        self.popen = subprocess.Popen(
            as_user(user, command) if os.geteuid() == 0 else command,
            env=env,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        self.said = ""
        self.ended = False

    def fileno(self) -> int:
        return self.popen.stdout.fileno()

    def hear(self) -> None:
        text = os.read(self.fileno(), 65536).decode(errors="replace")
        self.said += text
        self.ended = not text

    def lines(self, prefix: str) -> list[str]:
        return [line[len(prefix) :] for line in self.said.splitlines() if line.startswith(prefix)]

    @property
    def started(self) -> bool:
        return bool(self.lines("GPU-"))

    @property
    def has_asked(self) -> bool:
        return self.started or self.ended or bool(self.lines("gpulease: waiting"))

    def let_go(self) -> None:
        self.popen.stdin.close()

    def signal(self, number: int) -> None:
        if self.popen.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.popen.pid, number)


class Trial:
    def __init__(self, machine: Machine, interface: str, blow: Blow) -> None:
        self.bin, self.interface, self.blow = machine.build / "bin", interface, blow
        self.root = Path(tempfile.mkdtemp(dir=machine.root))
        self.root.chmod(0o1777)
        self.state_dir, sim_dir = self.root / "state", self.root / "sim"
        shutil.copytree(machine.sim_dir, sim_dir)
        self.env = machine.env | {"GPULEASE_DIR": str(self.state_dir), "SIM_DIR": str(sim_dir)}
        self.actors: list[Actor] = []
        self.victim: Actor | None = None
        self.is_thawed = self.was_wiped = False

    def close(self) -> None:
        for actor in self.actors:
            actor.signal(signal.SIGKILL)
            actor.let_go()
            actor.popen.stdout.close()
            actor.popen.wait()
        shutil.rmtree(self.root, ignore_errors=True)

    # Acting

    def start(self, *command: object, user: int = CAROL) -> Actor:
        self.actors.append(Actor([str(word) for word in command], self.env, user))
        return self.actors[-1]

    def start_rival(self, *request: str, user: int = BOB) -> Actor:
        rival = self.start(self.bin / "proof_tenant", 1, "-", *request, user=user)
        self.expect(lambda: rival.has_asked, "a rival's request")
        return rival

    def start_victim(self, *request: str, job: list[str] = JOB) -> Actor:
        request = ("--label=victim", *request)
        command = {
            "command": [self.bin / "gpulease", "run", *request, *job],
            "late": [self.bin / "gpulease", "run", "--late", *request, *job],
            "library": [self.bin / "proof_tenant", 1, "-", *request],
            "use": [self.bin / "proof_parent", "stay", *request, *job],
        }[self.interface]
        saboteur = [self.bin / "proof_saboteur", HARMS[self.blow.harm], *self.blow[1:]]
        self.victim = victim = self.start(*saboteur, *command, user=ALICE)
        self.expect(lambda: victim.has_asked or self.is_frozen, "the victim's request")
        return victim

    def gpulease(self, *args: str) -> subprocess.CompletedProcess[str]:
        command = [self.bin / "gpulease", *args]
        return subprocess.run(
            command, env=self.env, capture_output=True, text=True, timeout=DEADLINE_S, check=False
        )

    def barge_in(self) -> subprocess.CompletedProcess[str]:
        """The checker judges whether this should have started."""
        return self.gpulease("run", "--wait=0", "simjob", "--no-context")

    # Waiting

    @property
    def is_frozen(self) -> bool:
        was_struck = self.victim is not None and bool(self.victim.lines("struck: "))
        return self.blow.harm == "stop" and was_struck and not self.is_thawed

    def thaw(self) -> None:
        """It is said just before it is done, so this is repeated for as long as we wait."""
        self.is_thawed |= self.is_frozen
        self.victim.signal(signal.SIGCONT)

    def victim_has_lease(self) -> bool:
        status = json.loads(self.gpulease("status", "--json").stdout)
        if self.was_wiped and not status["leases"]:
            return status["gpus"][0]["state"] != "free"
        return any(lease["label"] == "victim" for lease in status["leases"])

    def listen(self, predicate: Callable[[], object], timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while not predicate() and (left_s := deadline - time.monotonic()) > 0:
            speakers = [actor for actor in self.actors if not actor.ended]
            for actor in select.select(speakers, [], [], left_s)[0]:
                actor.hear()
        return bool(predicate())

    def expect(self, predicate: Callable[[], object], what: str) -> None:
        """A stopped victim stays stopped, unless it has a lease, which it may rightly keep."""
        deadline = time.monotonic() + DEADLINE_S
        while not self.listen(predicate, 0.25):
            assert time.monotonic() < deadline, f"waited in vain for {what}"
            if self.is_thawed or (self.is_frozen and self.victim_has_lease()):
                self.thaw()

    def await_victim(self, predicate: Callable[[], object]) -> None:
        while not predicate():
            self.expect(lambda: predicate() or self.is_frozen, "the victim to go on")
            self.thaw()

    # Judging

    def see_out(self) -> None:
        """Lets everyone go, and checks what must hold after any story."""
        for actor in self.actors:
            actor.let_go()
        self.await_victim(lambda: self.victim.ended)
        self.expect(lambda: all(actor.ended for actor in self.actors), "everyone's end")
        faults = overlap.check((self.root / "sim/jobs.log").read_text())
        assert not faults, faults
        after = self.gpulease("run", "--wait=0", "--on=0", "true")
        assert after.returncode == 0, f"the next request failed: {after.stderr}"
        # A file whose removal fails may stay, and so may the draft of a new folder or board.
        left = [name for name in litter(self.state_dir) if ".gpulease-" not in name]
        assert not left or HARMS[self.blow.harm] < 0, f"left behind: {left}"

    def judge_victim(self, usual_status: int) -> None:
        victim = self.victim
        status = victim.popen.wait()
        assert not victim.lines("crashed: "), "the victim crashed"
        if self.was_wiped and status:
            assert victim.lines("gpulease: cannot"), f"the victim ended with {status}"
        elif self.blow.harm == "stop" or not victim.lines("struck: "):
            assert status == usual_status, f"the victim ended with {status}"
        elif self.blow.harm != "kill":
            notes = ("struck: ", "calls: ", "GPU-", "gpulease: waiting")
            complained = any(not line.startswith(notes) for line in victim.said.splitlines())
            assert complained if status else victim.started, f"a silent end with {status}"


def hand_over(trial: Trial, victim: Actor, rival: Actor) -> None:
    """The two want the one GPU, which is free or the victim's. Each must get it in turn."""
    trial.expect(lambda: victim.started or rival.started, "a start on the free GPU")
    trial.barge_in()
    if not rival.started:
        victim.let_go()
        trial.expect(lambda: rival.started, "the rival's start after the victim")
    if trial.is_frozen:
        trial.thaw()
        trial.listen(lambda: victim.started or victim.ended, CHANCE_S)
    trial.barge_in()
    trial.see_out()
    assert rival.popen.wait() == 0, "the rival failed"
    trial.judge_victim(0)


def first_user(trial: Trial) -> None:
    """The victim makes the state folder, takes the GPU, and hands it to a waiter."""
    hand_over(trial, trial.start_victim(), trial.start_rival())


def waiter(trial: Trial, end: Callable[[Actor], None] = Actor.let_go) -> None:
    """The victim waits between a holder and another waiter."""
    holder = trial.start_rival(user=CAROL)
    victim, rival = trial.start_victim(), trial.start_rival()
    end(holder)
    hand_over(trial, victim, rival)


def heir(trial: Trial) -> None:
    """The victim waits, and must clear up after a holder that is killed."""
    waiter(trial, lambda holder: holder.signal(signal.SIGKILL))


def wiped(trial: Trial) -> None:
    """The victim follows a holder, and the state folder is deleted while the victim is stopped."""
    holder = trial.start_rival(user=CAROL)
    victim = trial.start_victim()
    holder.let_go()
    trial.listen(lambda: holder.ended and (victim.started or trial.is_frozen), DEADLINE_S)
    shutil.rmtree(trial.state_dir, ignore_errors=True)
    trial.was_wiped = True
    hand_over(trial, victim, trial.start_rival())


def leftover(trial: Trial) -> None:
    """The victim's job leaves a worker running."""
    victim = trial.start_victim(job=["sh", "-c", 'exec 3<&0; "$@" <&3 &', "sh", *JOB])
    rival = trial.start_rival()
    trial.listen(lambda: rival.started or "left" in victim.said, 4 * CHANCE_S)
    hand_over(trial, victim, rival)


def refused(trial: Trial) -> None:
    """No GPU is free: leased with its record lost, leased, used outside, excluded, drained."""
    with (trial.root / "sim/machine").open("a") as description:
        description.write(
            f"gpus {5 if os.geteuid() == 0 else 4}\ngpu 2 process compute {os.getpid()} 4096\n"
        )
    trial.env["GPULEASE_CONFIG"] = str(trial.root / "settings")
    (trial.root / "settings").write_text("exclude_gpus = 3\n")
    unrecorded = trial.start_rival("--on=0")
    unrecorded.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, unrecorded.popen.pid, os.WSTOPPED)
    shutil.rmtree(trial.state_dir)
    trial.start_rival("--on=1")
    trial.gpulease("drain", "4")
    victim = trial.start_victim("--wait=0")
    trial.await_victim(lambda: victim.started or victim.ended)
    assert not victim.started, "the victim started on a GPU that was not free"
    unrecorded.signal(signal.SIGCONT)
    trial.see_out()
    trial.judge_victim(75)


def baited(trial: Trial) -> None:
    """The victim's history is a hard link to another of its files, until the victim is stopped."""
    trial.gpulease("run", "true")
    uid = ALICE if os.geteuid() == 0 else os.geteuid()
    precious, link = trial.root / "precious", trial.state_dir / f"history-{uid}.jsonl"
    precious.touch()
    os.chown(precious, uid, -1)
    link.unlink(missing_ok=True)
    link.hardlink_to(precious)
    victim = trial.start_victim()
    victim.let_go()
    trial.listen(lambda: victim.ended or trial.is_frozen, DEADLINE_S)
    link.unlink(missing_ok=True)
    trial.see_out()
    assert not precious.read_text(), "a file outside the state folder was written"


def play(machine: Machine, story: Callable[[Trial], None], interface: str, blow: Blow) -> Actor:
    """Returns the victim, or raises an AssertionError that tells the whole trial."""
    trial = Trial(machine, interface, blow)
    try:
        story(trial)
        return trial.victim
    except AssertionError as fault:
        said = [actor.said for actor in trial.actors]
        status = trial.gpulease("status").stdout
        raise AssertionError(f"{blow}: {fault}; they said {said}\n{status}") from None
    finally:
        trial.close()
