"""What the real driver says of a GPU's health."""

import json


def test_the_faults_are_those_that_nvidia_smi_shows(gpu):
    query = "gpu=ecc.errors.uncorrected.volatile.total,remapped_rows.failure"
    expected = [
        (errors.isdigit() and int(errors) > 0) or failure in ("1", "Yes")
        for errors, failure in gpu.smi(query)
    ]
    devices = json.loads(gpu.run("devices", "--json").stdout)["gpus"]
    assert [bool(device["fault"]) for device in devices] == expected
