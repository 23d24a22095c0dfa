"""Jobs that call CUDA when they are told to, and their leases."""

from __future__ import annotations

from typing import Any

from .machine import Machine
from .process import until
from .python import Script

# Each line of input makes it run one kernel, and print how many it has run.
WORKER = """
allocate(0, 1)
print("ready")
for count, line in enumerate(sys.stdin, 1):
    launch()
    print(f"kernel{count}")
"""


def worker(machine: Machine, *request: object, code: str = WORKER, **options: Any) -> Script:
    """Returns once it is on its GPU. Its lease has the label `worker`."""
    launcher = ["gpulease", "run", "--label", "worker", *request, "--"]
    script = Script(machine, code, *launcher, **options)
    script.wait_for("ready")
    return script


def lease_of(machine: Machine, label: str = "worker") -> dict[str, Any]:
    machine.forget_readings()
    return next(lease for lease in machine.status()["leases"] if lease["label"] == label)


def await_state(machine: Machine, state: str, label: str = "worker") -> dict[str, Any]:
    def reached() -> dict[str, Any] | None:
        lease = lease_of(machine, label)
        return lease if lease["state"] == state else None

    return until(reached, lambda: f"{label} to be {state}: {machine.status()}")


def park(machine: Machine, label: str = "worker") -> str:
    job = str(lease_of(machine, label)["id"])
    result = machine.run("park", job)
    assert result.returncode == 0, result
    return job
