"""Driving detached jobs and holds, and finding their keepers."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from .machine import Machine
from .process import until


def printed_id(machine: Machine, *args: object, **options: Any) -> str:
    """Runs gpulease, which must succeed and print one id."""
    result = machine.run(*args, **options)
    assert result.returncode == 0 and len(result.stdout) == 9, result
    return result.stdout.strip()


def submit(machine: Machine, *args: object, **options: Any) -> str:
    return printed_id(machine, "submit", *args, **options)


def states(machine: Machine, **options: Any) -> dict[str, str]:
    """The state of each stored job, by id."""
    listing = json.loads(machine.run("logs", "--json", **options).stdout)
    return {job["id"]: job["state"] for job in listing}


def await_state(machine: Machine, job: str, state: str, **options: Any) -> None:
    until(lambda: states(machine, **options)[job] == state, f"{job} to be {state}")


def ids(machine: Machine, section: str) -> list[str]:
    """The ids among the `leases` or in the `queue`."""
    return [entry["id"] for entry in machine.status()[section]]


def keeper_of(machine: Machine, job: str) -> int:
    """The PID that took the lock on a stored job's file, or else on a lease's record."""
    stored = machine.root.glob(f"home-*/state/gpulease/jobs-v1/unfinished/{job}")
    file = [*stored, *machine.state_dir.glob(f"v*/held/{job}")][0].stat()
    name = f"{os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}:{file.st_ino}"
    locks = map(str.split, Path("/proc/locks").read_text().splitlines())
    # The hook's locks on the same file are listed with PID -1, which to kill() means every process.
    pid = next(int(lock[4]) for lock in locks if lock[1:6:2] == ["FLOCK", "WRITE", name])
    assert pid > 0
    return pid


def inspect(machine: Machine, job: str, **options: Any) -> dict[str, Any]:
    """What `status ID` says of it."""
    result = machine.run("status", job, "--json", **options)
    assert result.returncode == 0, result
    return dict(json.loads(result.stdout))
