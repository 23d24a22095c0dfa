"""`gpulease doctor`."""

import json
import os
import shutil

import pytest
from rig import ALICE


def examine(machine, *prefix, program="gpulease", **options):
    """The messages, by level and check."""
    result = machine.execute(*prefix, program, "doctor", "--json", **options)
    assert result.returncode in (0, 1), result
    found = {"ok": {}, "note": {}, "problem": {}}
    for finding in json.loads(result.stdout)["findings"]:
        messages = found[finding["level"]]
        messages[finding["check"]] = messages.get(finding["check"], "") + finding["message"]
        assert finding["level"] != "problem" or "; " in finding["message"], "it has no remedy"
    assert result.returncode == bool(found["problem"])
    return found


def with_mounts(machine, script):
    """A prefix that runs a command after the script, with mounts of its own."""
    if machine.execute("unshare", "--mount", "true").returncode != 0:
        pytest.skip("a mount namespace needs root")
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


def test_a_healthy_machine_has_no_problem(machine):
    result = machine.run("doctor", user=ALICE, umask=0o077)
    assert (result.returncode, result.stderr) == (0, "")
    checks = [line.split()[1] for line in result.stdout.splitlines()[:-2]]
    assert checks == ["settings", "driver", "numbering", "environment", "folder", "hook", "mps"]
    assert result.stdout.endswith("\nNo problems.\n")


def test_a_missing_mps_is_only_a_note(machine):
    found = examine(machine, program=machine.build / "bin/gpulease", env={"PATH": "/none"})
    assert not found["problem"]
    assert "nvidia-cuda-mps-control is not on PATH" in found["note"]["mps"]


@pytest.mark.machine("mixed")
def test_numberings_that_differ_are_a_note(machine):
    found = examine(machine)
    assert not found["problem"]
    assert "CUDA's ordinal" in found["note"]["numbering"]
    assert "/dev/nvidiaN" in found["note"]["numbering"]


@pytest.mark.parametrize("name", ["mig", "unified", "dgx2"])
def test_odd_machines_are_healthy(machine, name):
    machine.load(name)
    assert not examine(machine)["problem"]


@pytest.mark.parametrize(
    ("setting", "check", "message"),
    [
        ("fault nvmlInit 18", "driver", "reboot"),
        ("fault nvmlInit hang", "driver", "has not answered"),
        ("gpu 2 lost 999", "driver", "GPU 2 gives error 999"),
        ("fault cuInit 803", "numbering", "libcuda.so.1 gives error 803"),
        ("gpu 3 speed 9", "numbering", "CUDA_DEVICE_ORDER=PCI_BUS_ID"),
    ],
)
def test_trouble_with_the_driver_is_found_and_the_rest_still_checked(
    machine, setting, check, message
):
    machine.set(setting)
    machine.configure("driver_timeout = 200ms" if "hang" in setting else "")
    found = examine(machine)
    assert list(found["problem"]) == [check]
    assert message in found["problem"][check]
    assert "mps" in found["ok"]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "hides every GPU"),
        ({"CUDA_VISIBLE_DEVICES": "0-3"}, "allows only GPU 0"),
        ({"CUDA_DEVICE_ORDER": "pci_bus_id"}, "in capitals"),
        ({"SLURM_JOB_ID": "7"}, "--gres"),
        ({"CUDA_VISIBLE_DEVICES": "\N{NO-BREAK SPACE}0"}, "gpulease auto"),
    ],
)
def test_a_bad_environment_is_a_problem(machine, env, message):
    assert message in "".join(examine(machine, env=env)["problem"].values())


def test_inside_a_lease_there_are_only_notes(machine):
    found = examine(machine, "gpulease", "run", "--on", 2)
    assert not found["problem"]
    assert "keeps requests to GPU 2" in found["note"]["environment"]
    assert "nest" in found["note"]["environment"]


def test_bad_settings_are_named_with_their_line(machine):
    machine.configure("keep = 5m", "colour = red")
    found = examine(machine)
    assert list(found["problem"]) == ["settings"]
    assert f"{machine.config}:2" in found["problem"]["settings"]


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_settings_must_be_readable_by_all_and_writable_by_few(machine, mode):
    machine.config.chmod(mode)
    assert f"chmod 644 {machine.config}" in examine(machine)["problem"]["settings"]


def test_an_excluded_gpu_that_is_not_there_is_a_note(machine):
    machine.configure("exclude_gpus = 9")
    assert "exclude_gpus" in examine(machine)["note"]["driver"]


@pytest.mark.parametrize(("pattern", "mode"), [("state", 0o1777), ("state/v*/held", 0o755)])
def test_the_remedy_for_a_folders_rights_works(machine, pattern, mode):
    machine.status()
    (folder,) = machine.root.glob(pattern)
    folder.chmod(mode)
    remedy = examine(machine)["problem"]["folder"].split("`")[1]
    assert machine.execute("sh", "-c", remedy).returncode == 0
    assert not examine(machine)["problem"]


def test_a_folder_that_cannot_be_made_is_a_problem(machine):
    found = examine(machine, env={"GPULEASE_DIR": "/proc/gpulease"})
    assert "/proc/gpulease" in found["problem"]["folder"]


def test_a_folder_that_others_cannot_reach_is_a_note(machine):
    found = examine(machine, env={"GPULEASE_DIR": machine.home() / "leases"})
    assert f"{machine.home()} keeps other users" in found["note"]["folder"]


@pytest.mark.parametrize(
    ("source", "env", "message"),
    [
        ("systemd-private-1-web.service/tmp", {}, "PrivateTmp"),
        ("7/.7/_tmp", {"SLURM_JOB_ID": 7, "CUDA_VISIBLE_DEVICES": 0}, "this Slurm job"),
        ("any other", {}, "another folder here"),
    ],
)
def test_a_private_folder_is_a_problem(machine, source, env, message):
    (machine.root / source).mkdir(parents=True)
    prefix = with_mounts(machine, f"mount --bind '{machine.root / source}' {machine.work_dir}")
    found = examine(machine, *prefix, env={"GPULEASE_DIR": machine.work_dir / "state", **env})
    assert message in found["problem"]["folder"]


def test_the_machines_folder_bound_into_a_service_is_fine(machine):
    machine.status()
    prefix = with_mounts(machine, f"mount --bind {machine.state_dir} {machine.state_dir}")
    assert not examine(machine, *prefix)["problem"]


def test_a_full_disk_is_a_problem(machine):
    prefix = with_mounts(machine, f"mount -t tmpfs -o size=64k none {machine.work_dir}")
    found = examine(machine, *prefix, env={"GPULEASE_DIR": machine.work_dir / "state"})
    assert "is full" in found["problem"]["folder"]


@pytest.mark.parametrize(
    ("kind", "used_mib", "level", "message"),
    [
        ("nfs4", 0, "problem", "network file system (nfs4)"),
        ("overlay", 0, "note", "private to this container"),
        ("overlay", 9000, "problem", "private to this container"),
    ],
)
def test_the_kind_of_file_system_is_judged(machine, kind, used_mib, level, message):
    """The process is shown a made-up table of mounts."""
    machine.set(f"gpu 0 used {used_mib}")
    table = machine.root / "mountinfo"
    table.write_text(f"20 1 0:40 / / rw shared:1 - {kind} source rw\n")
    prefix = with_mounts(
        machine, f"for p in 1 $$; do mount --bind {table} /proc/$p/mountinfo; done"
    )
    assert message in examine(machine, *prefix)[level]["folder"]


def test_a_command_copied_without_its_hook_is_a_problem(machine):
    os.mkdir(machine.work_dir / "bin")
    copy = shutil.copy(machine.build / "bin/gpulease", machine.work_dir / "bin")
    found = examine(machine, program=copy)
    assert list(found["problem"]) == ["hook"]
    assert "hook.so" in found["problem"]["hook"]
