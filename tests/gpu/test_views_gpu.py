"""devices, status, report and doctor, against nvidia-smi and CUDA."""

import json

from pytest import approx
from rig import GIB, MIB, until


def output(gpu, *args):
    result = gpu.run(*args, timeout_s=60)
    assert result.returncode == 0, result
    print(result.stdout)
    return result.stdout


def occupy(gpu, gib, seconds, *launcher):
    """Returns the process once it has its memory, with its PID and the UUID that CUDA gave it."""
    process = gpu.spawn(*launcher, gpu.compile("occupy.cu"), gib, seconds)
    until(lambda: "\n" in process.stdout or not process.running, "the CUDA program", 60)
    assert process.stdout.startswith("start"), process
    _, _, pid, uuid = process.stdout.split()[:4]
    return process, int(pid), uuid


def test_devices_agrees_with_nvidia_smi(gpu):
    devices = json.loads(output(gpu, "devices", "--json"))
    rows = gpu.smi("gpu=index,uuid,name,pci.bus_id,memory.total,compute_cap,driver_version")
    assert len(devices["gpus"]) == len(rows)
    for device, (index, uuid, name, pci, mib, capability, driver) in zip(devices["gpus"], rows):
        assert (device["index"], device["uuid"], device["name"]) == (int(index), uuid, name)
        assert pci.lower().endswith(device["pci"])
        assert device["total_bytes"] == approx(int(mib) * MIB, abs=MIB)
        assert (device["compute_capability"], devices["driver"]) == (capability, driver)
        assert uuid in output(gpu, "devices")


def test_status_and_report_agree_with_nvidia_smi_and_cuda(gpu):
    devices = json.loads(output(gpu, "devices", "--json"))["gpus"]
    (first,) = (device for device in devices if device["ordinal"] == 0)
    launcher = ["gpulease", "run", "--on", first["index"], "--vram", "2G", "--label", "greedy"]
    job, _, uuid = occupy(gpu, 4, 4, *launcher, "--no-hook")
    assert uuid == first["uuid"]
    status = json.loads(output(gpu, "status", "--json"))
    used_mib = int(dict(gpu.smi("gpu=uuid,memory.used"))[uuid])
    table, metrics = output(gpu, "status"), output(gpu, "status", "--prometheus")
    assert job.running, "the job ended before it had been looked at"

    (card,) = (card for card in status["gpus"] if card["uuid"] == uuid)
    (lease,) = status["leases"]
    assert (card["state"], card["promised_bytes"]) == ("shared", 2 * GIB)
    assert card["used_bytes"] == approx(used_mib * MIB, abs=64 * MIB)
    assert lease["used_bytes"] == approx(used_mib * MIB, abs=128 * MIB)
    assert lease["overrun"]
    assert "over its promise" in table
    assert 'label="greedy"} 1\n' in metrics

    assert job.wait(60) == 0
    (label,) = json.loads(output(gpu, "report", "--json"))["labels"]
    assert (label["name"], label["leases"], label["overruns"]) == ("greedy", 1, 1)
    assert label["peak_bytes"] == approx(used_mib * MIB, abs=128 * MIB)
    assert 4 <= label["share_hours"] * 3600 < 30
    assert "greedy" in output(gpu, "report")


def test_status_names_an_outsider_as_nvidia_smi_does(gpu):
    outsider, pid, uuid = occupy(gpu, 1, 2)
    (card,) = (card for card in gpu.status()["gpus"] if card["uuid"] == uuid)
    listed = dict(gpu.smi("compute-apps=pid,used_memory"))
    assert outsider.wait(60) == 0
    (process,) = (process for process in card["processes"] if process["kind"] == "outside")
    assert (card["state"], process["pid"]) == ("busy", pid)
    assert process["used_bytes"] == approx(int(listed[str(pid)]) * MIB, abs=MIB)


def test_doctor_finds_the_driver_and_cuda_in_order(gpu):
    result = gpu.run("doctor", "--json", timeout_s=60)
    print(result.stdout)
    findings = {finding["check"]: finding for finding in json.loads(result.stdout)["findings"]}
    assert gpu.smi("gpu=driver_version")[0][0] in findings["driver"]["message"]
    assert findings["numbering"]["level"] in ("ok", "note")
    assert result.returncode == 0, result.stdout
