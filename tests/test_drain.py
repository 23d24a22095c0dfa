"""`gpulease drain`, with several users."""

import os

import pytest
from rig import ALICE, BOB, CAROL

ADMINS = 61100
AS_ALICE = {"user": ALICE, "extra_groups": [ADMINS], "umask": 0o077}
AS_BOB = {"user": BOB, "group": ADMINS}


@pytest.fixture(autouse=True)
def admin_group(machine):
    if os.geteuid() != 0:
        pytest.skip("acting as other users needs root")
    machine.configure(f"admin_group = {ADMINS}")


def drain(machine, *args, **options):
    result = machine.run("drain", *args, **options)
    assert result.returncode == 0, result
    return result.stderr


def drained(machine):
    """The reasons, by index, as an ordinary user sees them."""
    gpus = machine.status(user=CAROL)["gpus"]
    return {gpu["index"]: gpu["detail"] for gpu in gpus if gpu["state"] == "drained"}


@pytest.mark.machine("one")
def test_the_running_job_finishes_and_the_waiter_starts_only_after_the_undo(machine):
    running = machine.job(user=CAROL)
    running.wait_started()
    waiter = machine.job(user=CAROL)
    waiter.wait_queued()
    drain(machine, 0, **AS_ALICE)
    assert running.finish() == 0
    assert "GPU 0 drained" in waiter.wait_queued()["reason"]
    assert machine.run("run", "--share", "--wait", 0, "true").returncode == 75
    drain(machine, "--undo", 0, **AS_ALICE)
    assert waiter.wait_started() == [0]


def test_new_jobs_go_to_the_other_gpus(machine):
    assert "GPUs 0,1,3" in drain(machine, "0-1", machine.uuids[3], "--reason", " new fans ")
    assert drained(machine) == dict.fromkeys([0, 1, 3], "new fans")
    assert "new fans" in machine.run("status").stdout
    assert machine.job("-n", "all").wait_started() == [2]


@pytest.mark.parametrize(("first", "second"), [(AS_ALICE, AS_BOB), (AS_BOB, {}), ({}, AS_ALICE)])
def test_one_administrator_can_change_and_undo_anothers_drain(machine, first, second):
    drain(machine, "1,2", "--reason", "first", **first)
    drain(machine, 1, "--reason", "second", **second)
    assert drained(machine) == {1: "second", 2: "first"}
    drain(machine, "--undo", 2, **second)
    assert drained(machine) == {1: "second"}


def test_undo_with_no_list_ends_every_drain(machine):
    drain(machine, "all")
    assert len(drained(machine)) == 4
    assert "GPUs 0-3" in drain(machine, "--undo")
    assert drained(machine) == {}
    assert "no such drain" in drain(machine, "--undo")


def test_an_ordinary_user_can_neither_drain_nor_undo(machine):
    drain(machine, 0)
    for args in ([1], ["--undo"]):
        result = machine.run("drain", *args, user=CAROL)
        assert result.returncode == 125
        assert "admin_group" in result.stderr
    assert list(drained(machine)) == [0]


def test_without_an_admin_group_only_root_may(machine):
    machine.configure()
    assert machine.run("drain", 0, **AS_ALICE).returncode == 125


def test_only_an_administrators_own_file_for_that_gpu_counts(machine):
    drain(machine, 0)
    machine.run("run", "true")
    folder, uuids = machine.state_dir / "drained", machine.uuids
    machine.execute("tee", folder / uuids[1], input=f"drain v1 {uuids[1]}\n", user=CAROL)
    (machine.state_dir / "history-0.jsonl").rename(folder / uuids[2])
    assert list(drained(machine)) == [0]
    (folder / uuids[0]).rename(folder / uuids[3])
    assert drained(machine) == {}


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("../../work")])
def test_something_in_a_drains_place_is_replaced(machine, make):
    drain(machine, 0)
    make(machine.state_dir / "drained" / machine.uuids[1])
    drain(machine, 1, **AS_ALICE)
    assert list(drained(machine)) == [0, 1]


def test_a_link_in_the_folders_place_is_not_followed(machine):
    machine.status()
    (machine.state_dir / "drained").symlink_to(machine.work_dir)
    drain(machine, 1)
    assert list(drained(machine)) == [1]
    assert list(machine.work_dir.iterdir()) == []


def test_a_drain_outlasts_a_reboot_and_follows_its_gpu(machine):
    first, second = machine.uuids[:2]
    drain(machine, 0, **AS_ALICE)
    (live,) = machine.state_dir.glob("v1-*")
    live.rename(live.with_name("v1-an-earlier-boot"))
    machine.set(f"gpu 0 uuid {second}", f"gpu 1 uuid {first}")
    assert list(drained(machine)) == [1]


def test_a_drain_of_a_later_format_still_holds(machine):
    drain(machine, 0)
    (machine.state_dir / "drained" / machine.uuids[0]).write_text(f"drain v2 {machine.uuids[0]}\n")
    assert list(drained(machine)) == [0]


@pytest.mark.machine("mig")
def test_draining_a_mig_parent_drains_its_instances(machine):
    drain(machine, 0)
    assert [gpu["state"] for gpu in machine.status()["gpus"]] == [*["drained"] * 3, "free"]


@pytest.mark.machine("one")
@pytest.mark.parametrize(
    ("call", "whole_folder"), [("openat", True), ("openat", False), ("read", False)]
)
def test_a_drain_that_cannot_be_read_for_now_still_holds(machine, call, whole_folder):
    if machine.execute("sh", "-c", "strace true").returncode != 0:
        pytest.skip("strace cannot run here")
    drain(machine, 0)
    uuid = machine.uuids[0]
    path = machine.state_dir / "drained" / uuid if call == "read" else uuid
    fault = ["-P", "drained" if whole_folder else path, "-e", f"inject={call}:error=EIO"]
    request = ["gpulease", "run", "--wait", 0, "true"]
    result = machine.execute(
        "strace", "-f", *fault, *request, env={"LSAN_OPTIONS": "detect_leaks=0"}
    )
    assert (result.returncode, "INJECTED" in result.stderr) == (75, True)


def test_a_reason_stays_text(machine):
    drain(machine, 0, "--reason", "a\x1b[2J\nb")
    assert drained(machine) == {0: "a\\x1b[2J\\x0ab"}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "name the GPUs"),
        (["0,7"], "7"),
        (["0", "--reason", "x" * 256], "the limit is 255 bytes"),
        (["--undo", "--reason", "x"], "takes no --reason"),
    ],
)
def test_bad_input_drains_nothing(machine, args, message):
    result = machine.run("drain", *args)
    assert result.returncode == 125
    assert message in result.stderr
    assert drained(machine) == {}
