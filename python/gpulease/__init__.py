"""A GPU of your own, or a fair share of one, on a shared machine.

    gpulease.use(vram="10G")             # this process now sees only its lease

    with gpulease.acquire() as lease:    # or hold a GPU for a stretch
        model.to(f"cuda:{lease.ordinal}")

The keywords are the request options of `gpulease run`, with `_` for `-`.
"""

from __future__ import annotations

import _thread
import sys

from . import _native
from ._errors import (
    Cancelled,
    Deadlock,
    DriverError,
    Error,
    Impossible,
    InvalidRequest,
    StateError,
    Timeout,
    TooLate,
)
from ._lease import Lease, held
from ._lease import warn as _warn

# Importing typing would take longer than all the rest.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from datetime import timedelta
    from typing import Any, TypedDict

    from typing_extensions import Unpack

    class _Options(TypedDict, total=False):
        gpus: int | str | None
        vram: int | str | None
        share: bool | None
        per_gpu: int | None
        with_outsiders: bool | None
        mps: bool | None
        on: int | str | Sequence[int | str] | None
        model: str | None
        min_total_vram: int | str | None
        min_cc: float | str | None
        wait: float | str | timedelta | None
        time: str | timedelta | None
        priority: int | None
        preemptible: bool | None
        idle: str | timedelta | None
        no_hook: bool | None
        label: str | None
        uuid: bool | None


__all__ = [
    "Cancelled",
    "Deadlock",
    "DriverError",
    "Error",
    "Impossible",
    "InvalidRequest",
    "Lease",
    "StateError",
    "Timeout",
    "TooLate",
    "acquire",
    "change",
    "devices",
    "find_ordinal",
    "held",
    "status",
    "use",
]
__version__: str = _native.version().decode()

_used: Lease | None = None
_use_lock = _thread.allocate_lock()


def use(*, quiet: bool = False, **options: Unpack[_Options]) -> Lease:
    """Waits for a lease, and hides every other GPU from this process and its children.

    Call it before CUDA starts. The lease lasts until the process ends, and later calls return it.
    `quiet` leaves out the line that says why it waits.
    """
    global _used
    with _use_lock:
        if _used is None:
            lease = Lease(_native.ask_to_use, options, quiet)
            lease._wait()
            lease._copy_variables()
            _used = lease
        elif options and options != _used._options:
            _warn(f"this process keeps lease {_used.id}; restart it to ask for something else")
        return _used


def _in_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")
    try:
        return bool(asyncio and asyncio.get_running_loop())
    except RuntimeError:
        return False


def _is_interactive() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(sys, "ps1") or bool(ipython and ipython.get_ipython())


def acquire(*, quiet: bool = False, **options: Unpack[_Options]) -> Lease:
    """Waits for a lease, and leaves the environment alone: put the work on `lease.ordinal`.

    In a running event loop, as in a notebook, it asks only at `async with`, `await`, `with` or the
    first look at the lease's GPUs. `quiet` leaves out the line that says why it waits.
    """
    lease = Lease(_native.ask, options, quiet)
    caller = sys._getframe().f_back
    # Within a program's functions, several leases at once are more likely meant.
    is_interactive = _is_interactive()
    if is_interactive or (caller and caller.f_code.co_name == "<module>"):
        lease._warn_of_earlier(is_interactive)
    if not _in_event_loop():
        lease._wait()
    return lease


def status(id: str | None = None) -> dict[str, Any]:
    """The GPUs, leases and queue, or else one job, as `gpulease status [ID] --json` prints them."""
    if id is None:
        return dict(_native.read_json(_native.status_json))
    return dict(_native.read_json(_native.job_json, _native.spell(id)))


def change(
    id: str,
    *,
    time: str | timedelta | None = None,
    priority: int | None = None,
    label: str | None = None,
) -> None:
    """Changes a waiting or running job or lease of yours, as `gpulease set` does."""
    _native.set_job(id, {"time": time, "priority": priority, "label": label})


def devices() -> list[dict[str, Any]]:
    """The `gpus` of `gpulease devices --json`, with the ordinals of this process."""
    return list(_native.read_json(_native.devices_json)["gpus"])


def find_ordinal(gpu: int | str) -> int:
    """This process's CUDA ordinal for an nvidia-smi index, a PCI address or a UUID."""
    return _native.find_ordinal(_native.spell(gpu))
