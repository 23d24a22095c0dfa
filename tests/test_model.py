"""Checks the models in tests/model with Spin. GPULEASE_PROOF=long adds larger searches."""

import os
import subprocess
from pathlib import Path

import pytest

MODEL = Path(__file__).parent / "model/protocol.pml"
PARKING = MODEL.with_name("parking.pml")
LONG = os.environ.get("GPULEASE_PROOF") == "long"
SIZES = [(3, 0), (2, 3)] + [(3, 1)] * LONG
# Processes, parkings and faults.
PARKING_SIZES = [(1, 2, 1), (1, 1, 2), (2, 1, 0)] + [(1, 2, 2), (2, 1, 1)] * LONG


def search(folder, *settings, model=MODEL, mode=("-O1", "-DSAFETY", "-DNOREDUCE"), options=()):
    build = ["cc", "-w", *mode, "-o", "pan", "pan.c"]
    for command in ["spin", "-a", *settings, model], build, ["./pan", "-n", "-w22", *options]:
        done = subprocess.run(command, cwd=folder, check=False, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def search_parking(folder, *settings):
    """Its processes wait for ever, which -E allows. With -l, any endless run is an error."""
    mode, options = ("-DNP", ["-E", "-l"]) if "-DLIVENESS" in settings else ("-DSAFETY", ["-E"])
    return search(folder, *settings, model=PARKING, mode=[f"-O{int(LONG)}", mode], options=options)


def assert_proved(report):
    assert "errors: 0" in report, report
    assert "not completed" not in report and "too small" not in report, report


@pytest.mark.parametrize(("processes", "faults"), SIZES)
def test_no_double_grant_and_no_lost_wake_up(tmp_path, processes, faults):
    assert_proved(search(tmp_path, f"-DN={processes}", f"-DFAULTS={faults}"))


@pytest.mark.parametrize(
    ("step", "faults", "assertion"),
    [
        ("CONFIRM", 1, "!(holding)"),
        ("MARKS", 1, "!(holding)"),
        ("RING", 0, "(timer_rounds<faults)"),
    ],
)
def test_the_model_fails_without_a_step(tmp_path, step, faults, assertion):
    report = search(tmp_path, f"-DNO_{step}", f"-DFAULTS={faults}")
    assert f"assertion violated {assertion}" in " ".join(report.split()), report


@pytest.mark.parametrize("claim", ["-ULIVENESS", "-DLIVENESS"])
@pytest.mark.parametrize(("processes", "parks", "faults"), PARKING_SIZES)
def test_a_parked_job_never_meets_its_successor_and_resumes(
    tmp_path, processes, parks, faults, claim
):
    sizes = f"-DN={processes}", f"-DPARKS={parks}", f"-DFAULTS={faults}"
    assert_proved(search_parking(tmp_path, claim, *sizes))


@pytest.mark.parametrize(
    ("settings", "assertion"),
    [
        ("-DNO_CONFIRM", "rival_holds"),
        ("-DNO_REREAD", "rival_holds"),
        ("-DNO_REREAD_LAST", "rival_holds"),
        ("-DNO_HAND_OVER", "rival_holds"),
        ("-DNO_WAIT_FOR_ALL", "rival_holds"),
        ("-DNO_SINGLE_SCAN", "rival_holds"),
        ("-DNO_SLOT_FIRST -DN=2 -DPARKS=1", "rival_holds"),
        ("-DNO_RESTART -DLIVENESS", "has_resumed"),
    ],
)
def test_parking_fails_without_a_guard(tmp_path, settings, assertion):
    report = search_parking(tmp_path, "-DFAULTS=1", *settings.split())
    assert any("violated" in line and assertion in line for line in report.splitlines()), report
