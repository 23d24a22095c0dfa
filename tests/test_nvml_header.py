"""Holds our declarations of NVML against NVIDIA's own header, and of CUDA where there is a toolkit.

Every check is a static assertion, so nothing is run.
"""

import os
import re
import subprocess
from importlib.metadata import files
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
CUDA_H = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include/cuda.h"

# Ours, and NVIDIA's.
CONSTANTS = {
    "NVML_SUCCESS": "NVML_SUCCESS",
    "NVML_NOT_SUPPORTED": "NVML_ERROR_NOT_SUPPORTED",
    "NVML_NO_PERMISSION": "NVML_ERROR_NO_PERMISSION",
    "NVML_NOT_FOUND": "NVML_ERROR_NOT_FOUND",
    "NVML_BUFFER_TOO_SMALL": "NVML_ERROR_INSUFFICIENT_SIZE",
    "NVML_DRIVER_NOT_LOADED": "NVML_ERROR_DRIVER_NOT_LOADED",
    "NVML_FUNCTION_NOT_FOUND": "NVML_ERROR_FUNCTION_NOT_FOUND",
    "NVML_TIMEOUT": "NVML_ERROR_TIMEOUT",
    "NVML_UNCORRECTED": "NVML_MEMORY_ERROR_TYPE_UNCORRECTED",
    "NVML_SINCE_RESET": "NVML_VOLATILE_ECC",
    "NVML_WINDOWS_DISPLAY": "NVML_DRIVER_WDDM",
    "NVML_BLOCKED": "NVML_ERROR_OPERATING_SYSTEM",
    "NVML_VERSION_MISMATCH": "NVML_ERROR_LIB_RM_VERSION_MISMATCH",
    "NVML_MEMORY_V2": "nvmlMemory_v2",
    "NVML_MAX_LINKS": "NVML_NVLINK_MAX_LINKS",
    "NVML_MODE_PROHIBITED": "NVML_COMPUTEMODE_PROHIBITED",
    "NVML_REMOTE_GPU": "NVML_NVLINK_DEVICE_TYPE_GPU",
    "NVML_MODE_EXCLUSIVE": "NVML_COMPUTEMODE_EXCLUSIVE_PROCESS",
    "0": "NVML_AFFINITY_SCOPE_NODE",
    "sizeof((struct gpu *)0)->name": "NVML_DEVICE_NAME_V2_BUFFER_SIZE",
    "10 * (LINK_BOARD - LINK_PIX)": "NVML_TOPOLOGY_SINGLE",
    "10 * (LINK_BOARD - LINK_PXB)": "NVML_TOPOLOGY_MULTIPLE",
    "10 * (LINK_BOARD - LINK_PHB)": "NVML_TOPOLOGY_HOSTBRIDGE",
    "10 * (LINK_BOARD - LINK_NODE)": "NVML_TOPOLOGY_NODE",
    "10 * (LINK_BOARD - LINK_SYS)": "NVML_TOPOLOGY_SYSTEM",
}

# Our struct, NVIDIA's, and their fields as ours=theirs.
STRUCTS = [
    (
        "nvml_pci",
        "nvmlPciInfo_t",
        (
            "legacy_id=busIdLegacy domain bus device device_id=pciDeviceId "
            "subsystem_id=pciSubSystemId id=busId"
        ),
    ),
    ("nvml_memory", "nvmlMemory_t", "total free used"),
    ("nvml_memory_v2", "nvmlMemory_v2_t", "version total reserved free used"),
    ("nvml_utilization", "nvmlUtilization_t", "gpu memory"),
    (
        "nvml_process",
        "nvmlProcessInfo_t",
        "pid bytes=usedGpuMemory gpu_instance=gpuInstanceId compute_instance=computeInstanceId",
    ),
]


def same_type(ours, theirs):
    return f"__builtin_types_compatible_p(__typeof__({ours}), __typeof__({theirs}))"


def check(head, claims):
    """Compiles the claims, and returns what the compiler has against them."""
    source = head + "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-fsyntax-only", "-w", "-D_GNU_SOURCE", "-Isrc", "-Iinclude", "-xc", "-"]
    return subprocess.run(
        command, input=source, cwd=ROOT, check=False, capture_output=True, text=True
    ).stderr


def read_nvml_h():
    return next(path for path in files("nvidia-nvml-dev") if path.name == "nvml.h").read_text()


def both_headers():
    """Both name NVML_SUCCESS, so ours is renamed."""
    return f"""{read_nvml_h()}
        #include <stddef.h>
        #define NVML_SUCCESS OUR_NVML_SUCCESS
        #include "driver/nvml_api.h"
        #undef NVML_SUCCESS
    """


def test_nvml_constants():
    ours = (ROOT / "src/driver/nvml_api.h").read_text()
    declared = set(re.findall(r"\b(NVML_\w+) (?:= )?\d", ours))
    assert declared - set(CONSTANTS) == {"NVML_WIDE_PROCESS_SIZE", "NVML_REQUIRED_CALLS"}
    claims = [
        f"{a.replace('NVML_SUCCESS', 'OUR_NVML_SUCCESS')} == {b}" for a, b in CONSTANTS.items()
    ]
    assert check(both_headers(), claims) == ""


@pytest.mark.parametrize(("ours", "theirs", "fields"), STRUCTS, ids=[row[0] for row in STRUCTS])
def test_nvml_layout(ours, theirs, fields):
    claims = [f"sizeof(struct {ours}) == sizeof({theirs})"]
    for names in (field.split("=") for field in fields.split()):
        claims.append(f"offsetof(struct {ours}, {names[0]}) == offsetof({theirs}, {names[-1]})")
        claims.append(
            same_type(f"((struct {ours} *)0)->{names[0]}", f"(({theirs} *)0)->{names[-1]}")
        )
    assert check(both_headers(), claims) == ""


def test_nvml_signatures():
    """Each of NVIDIA's prototypes, with our names for its types, is the type that we call."""
    header = re.sub(r"/\*.*?\*/", "", read_nvml_h(), flags=re.DOTALL)
    names = {theirs: f"struct {ours}" for ours, theirs, _ in STRUCTS}
    names |= {"nvmlProcessInfo_t": "void", "nvmlProcessInfo_v2_t": "void"}
    names |= {"nvmlDevice_t": "nvml_device", "nvmlAffinityScope_t": "unsigned"}
    claims = [same_type("nvmlProcessInfo_t", "nvmlProcessInfo_v2_t")]
    calls = re.findall(r"\bX\((\w+),", (ROOT / "src/driver/nvml_api.h").read_text())
    assert "Init_v2" in calls
    for call in calls:
        prototype = re.search(rf"nvmlReturn_t DECLDIR nvml{call}\s*\((.*?)\)", header, re.DOTALL)
        parameters = " ".join(prototype[1].split())
        for theirs in {"nvmlReturn_t", *re.findall(r"\bnvml\w+_t\b", parameters)} - set(names):
            claims.append(f"sizeof({theirs}) == sizeof(int)")  # an enum
        parameters = re.sub(r"\bnvml\w+_t\b", lambda name: names.get(name[0], "int"), parameters)
        claims.append(same_type(f"*((struct nvml *)0)->{call}", f"int({parameters})"))
    assert check(both_headers(), claims) == ""


def test_a_wrong_claim_is_noticed():
    assert "static assertion" in check(both_headers(), ["NVML_BLOCKED == NVML_ERROR_UNKNOWN"])


@pytest.mark.skipif(not CUDA_H.exists(), reason="no CUDA toolkit")
def test_cuda_constants_and_signatures():
    claims = [
        *(
            f"(int)CUDA_{name} == (int)CUDA_ERROR_{name}"
            for name in ("NOT_INITIALIZED", "NO_DEVICE", "INVALID_DEVICE")
        ),
        "sizeof(CUresult) == sizeof(int)",
        "sizeof(CUuuid) == sizeof((struct cuda_listing *)0)->uuids[0]",
    ]
    for ours, theirs, parameters in [
        ("init", "cuInit", "unsigned"),
        ("get_count", "cuDeviceGetCount", "int *"),
        ("get", "cuDeviceGet", "int *, int"),
        ("get_uuid", "cuDeviceGetUuid", "CUuuid *, int"),
        ("get_context_state", "cuDevicePrimaryCtxGetState", "int, unsigned *, int *"),
    ]:
        claims.append(same_type(theirs, f"CUresult({parameters})"))
        parameters = parameters.replace("CUuuid", "unsigned char")
        claims.append(same_type(f"*((struct libcuda *)0)->{ours}", f"int({parameters})"))
    assert check(f'#include "{CUDA_H}"\n#include "driver/libcuda.h"\n', claims) == ""
