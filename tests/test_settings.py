"""The settings file."""

import pytest
from rig import ALICE, BOB


def try_once(machine, *request, **options):
    return machine.run("run", "--wait", 0, *request, "true", **options)


@pytest.mark.parametrize(
    "text",
    [
        "exclude_gpus = 0, 1",
        "\ufeff# our box\r\n\r\n[gpulease]\r\n  Exclude-GPUs=0-1  # broken fans\r\n",
        "# our box\rkeep = 5m\rexclude_gpus = 0-1\r",
        "keep = 5m ; mixed\rexclude_gpus = 0\r\nexclude_gpus = 1\n",
        'keep = 5m\n\texclude_gpus: "0"\nexclude_gpus = 3B:00.0 ; and this one',
    ],
)
def test_the_file_is_read_as_people_save_it(machine, text):
    machine.config.write_bytes(text.encode())
    assert machine.job("-n", "all").wait_started() == [2, 3]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("kep = 5m", "unknown key 'kep'"),
        ("keep = 5", "has no unit"),
        ("cooldown = 1s", "set twice"),
        ("leave_free = many", "not a whole number"),
        ("exclude_gpus = first", "names no GPU"),
        ("admin_group = no-such-group", "no group"),
        ("keep", "write key = value"),
        ("ignore_programs = " + "x" * 300, "past the limit"),
    ],
)
def test_a_bad_line_is_an_error_with_file_and_line(machine, line, message):
    machine.configure("cooldown = 0", line, "keep = 1m")
    result = machine.run("run", "true")
    assert result.returncode == 125
    assert f"{machine.config}:2: " in result.stderr and message in result.stderr


def test_utf16_is_named(machine):
    machine.config.write_text("keep = 5m\n", encoding="utf-16")
    assert "save the file as UTF-8" in machine.run("run", "true").stderr


@pytest.mark.machine("one")
def test_ignored_programs_are_not_use(machine):
    machine.outsider(0, "4G")
    machine.configure("ignore_programs = monitor, simjob")
    assert try_once(machine).returncode == 0
    assert try_once(machine, "--vram", "78G").returncode == 75


@pytest.mark.machine("one", "gpu 0 used 6000")
def test_the_threshold_of_unexplained_memory(machine):
    assert try_once(machine).returncode == 75
    machine.configure("unexplained_memory = 6G")
    assert try_once(machine).returncode == 0


def test_gpus_are_left_free_for_outsiders(machine):
    machine.configure("leave_free = 1")
    assert try_once(machine, "-n", 4).returncode == 125
    assert len(machine.job("-n", "all").wait_started()) == 3
    assert "left free for outsiders" in try_once(machine).stderr


def test_one_user_gets_only_so_many(machine):
    machine.configure("max_gpus_per_user = 2")
    assert try_once(machine, "-n", 3).returncode == 125
    machine.job("-n", 2, user=ALICE).wait_started()
    assert "limit for one user" in try_once(machine, user=ALICE).stderr
    assert try_once(machine, "-n", 2, user=BOB).returncode == 0


def test_the_longest_lease(machine):
    machine.configure("max_time = 50ms")
    assert machine.run("run", "sleep", 100).returncode == 124
    assert "max_time" in machine.run("run", "--time", "1h", "true").stderr
