"""Many users, every interface, and every accident at once. storm.py does the work."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from effort import SEED, needs_root, sized

pytestmark = [needs_root, pytest.mark.unsanitized]

HERE = Path(__file__).parent


def storm(build, leases, log, *preload):
    namespaces = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    command = [*namespaces, sys.executable, HERE / "storm.py", build, SEED, leases, log, *preload]
    env = os.environ | {"PYTHONPATH": f"{HERE.parent}:{HERE.parents[1]}/python"}
    return json.loads(subprocess.check_output(list(map(str, command)), env=env))


def test_a_storm_breaks_no_promise(build, tmp_path):
    leases, log = sized(2000, 100_000), tmp_path / "jobs.log"
    report = storm(build, leases, log)
    double_bookings, faults = report.pop("double_bookings"), report.pop("faults")
    print("\nstorm:", json.dumps(report))
    assert not double_bookings, "\n".join([*double_bookings[:20], f"see {log}"])
    assert not faults, "\n".join(faults)
    assert report["leases"] >= leases and report["users"] == 5
    interfaces = {"command", "late", "nested", "rank", "c", "python", "submitted"}
    interfaces |= {"child", "preemptible", "idle", "told"}
    assert set(report["through"]) == interfaces
    accidents = ("SIGKILL", "SIGSTOP", "wipes", "lost GPUs", "hangs", "full disks")
    accidents += ("driver faults", "mass stops", "accepted jobs", "parkings", "resumptions")
    assert all(report["events"].get(accident) for accident in accidents)


def test_the_checker_fails_when_locks_lie(build, tmp_path):
    lying_locks = build / "lib/libproof_lying_locks.so"
    found = storm(build, 500, tmp_path / "jobs.log", lying_locks)["double_bookings"]
    print(f"\nwith lying locks: {len(found)} faults")
    assert any("started beside" in fault for fault in found)
    assert any("bytes promised" in fault for fault in found)
