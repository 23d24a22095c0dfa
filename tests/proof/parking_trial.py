"""The stories of the crash sweep in which the victim is parked.

The blow may fall on any of its processes: wrapper, keeper, job or resumer.
"""

from __future__ import annotations

import json
import signal

from rig import ALICE
from trial import CHANCE_S, JOB, Actor, Trial


def start_parkable(trial: Trial, *request: str, job: list[str] = JOB) -> Actor:
    trial.env["PROOF_EVERY_PROGRAM"] = "1"
    victim = trial.start_victim(*request, job=[*job, "--name=victim"])
    trial.await_victim(lambda: victim.started or victim.ended)
    return victim


def events(trial: Trial) -> list[str]:
    """What the victim's job has logged."""
    log = [json.loads(line) for line in (trial.root / "sim/jobs.log").read_text().split("\n")[:-1]]
    own = {event["id"] for event in log if event.get("name") == "victim"}
    return [event["event"] for event in log if "id" not in event or event["id"] in own]


def is_back(trial: Trial) -> bool:
    logged = events(trial)
    return trial.victim.ended or logged.count("restoring") == logged.count("checkpointed")


def was_killed(trial: Trial) -> bool:
    return trial.blow.harm == "kill" and bool(trial.victim.lines("struck: "))


def lend(trial: Trial) -> Actor:
    """A rival has the GPU for a moment, unless nobody is left to park the victim."""
    rival = trial.start_rival()
    trial.expect(lambda: rival.started or was_killed(trial), "the rival's start")
    trial.listen(lambda: rival.started, 4 * CHANCE_S)
    trial.barge_in()
    trial.listen(lambda: False, CHANCE_S)
    return rival


def judge(trial: Trial, rival: Actor) -> None:
    """Only a blow to the job itself may cost it, or one that keeps it from being parked."""
    trial.see_out()
    victim, logged = trial.victim, events(trial)
    assert rival.popen.wait() == 0, "the rival failed"
    assert victim.lines("struck: ") or "restoring" in logged, "it was never parked"
    is_excused = was_killed(trial) and (
        victim.lines("struck: ")[0].endswith("/simjob") or "cannot be parked" in victim.said
    )
    if not is_excused:
        assert "end" in logged or "start" not in logged, "the job was lost"
        trial.judge_victim(0)


def preempted(trial: Trial) -> None:
    """The victim gives way to a rival, and resumes while others try for the GPU."""
    start_parkable(trial, "--preemptible")
    rival = lend(trial)
    rival.let_go()
    trial.barge_in()
    trial.expect(lambda: is_back(trial), "the victim to resume")
    judge(trial, rival)


def idle(trial: Trial) -> None:
    """The victim idles, and is parked. It needs the GPU again to close its context, and end."""
    victim = start_parkable(trial, "--idle=0.1s", job=["simjob", "--gate", "-"])
    rival = lend(trial)
    victim.let_go()
    trial.listen(lambda: victim.ended, CHANCE_S)
    judge(trial, rival)


def told(trial: Trial) -> None:
    """The victim's owner parks it, and resumes it while a rival has the GPU."""
    start_parkable(trial)
    ids = [lease["id"] for lease in json.loads(trial.gpulease("status", "--json").stdout)["leases"]]
    parkers = [trial.start(trial.bin / "gpulease", "park", each, user=ALICE) for each in ids]
    rival = lend(trial)
    for parker, each in zip(parkers, ids, strict=True):
        parker.signal(signal.SIGKILL)
        trial.gpulease("resume", each)
    rival.let_go()
    trial.expect(lambda: is_back(trial), "the victim to resume")
    judge(trial, rival)
