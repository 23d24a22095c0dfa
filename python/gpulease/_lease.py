"""A lease, from asking to release."""

from __future__ import annotations

import _thread
import os
import sys
from ctypes import c_void_p

from . import _native
from ._errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Mapping
    from typing import Any

    from typing_extensions import Self

# A signal that another thread takes does not end the wait, so Python gets a turn this often.
_SLICE_MS = 250

# By id. A lease stays here after its variable is reassigned, so that it can still be released.
_held: dict[str, Lease] = {}
os.register_at_fork(after_in_child=_held.clear)


def held() -> dict[str, Lease]:
    """The leases that this process has from `acquire()` and has not released, by id."""
    return dict(_held)


def warn(message: str) -> None:
    """Warns in the name of the nearest caller outside this package."""
    import warnings

    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(f"gpulease: {message}", RuntimeWarning, stacklevel=level)


class Lease:
    """GPUs that this process holds until `release()`, the end of a `with` block, or its own end.

    `acquire()` and `use()` make one. What describes it stays readable after the release.
    """

    def __init__(self, ask: Callable[..., int], options: Mapping[str, object], quiet: bool) -> None:
        self._call, self._options, self._quiet = ask, options, quiet
        self._handle = c_void_p()
        self._owner = os.getpid()
        self._id = ""
        self._gpus: list[tuple[int, int, str, int]] = []
        self._begun = self._released = self._in_block = False
        self._thread = _thread.get_ident()

    @property
    def id(self) -> str:
        """As `gpulease status` shows it."""
        self._wait()
        return self._id

    @property
    def ordinals(self) -> list[int]:
        """The GPUs as CUDA numbers them in this process: the N of "cuda:N"."""
        return [gpu[0] for gpu in self._wait()]

    @property
    def ordinal(self) -> int:
        """The first of `ordinals`."""
        return self.ordinals[0]

    @property
    def indices(self) -> list[int]:
        """The GPUs as nvidia-smi numbers them."""
        return [gpu[1] for gpu in self._wait()]

    @property
    def uuids(self) -> list[str]:
        return [gpu[2] for gpu in self._wait()]

    @property
    def vram_bytes(self) -> list[int]:
        """The memory promised on each GPU; 0 where none is."""
        return [gpu[3] for gpu in self._wait()]

    @property
    def held(self) -> bool:
        return bool(self._gpus) and not self._released

    def __repr__(self) -> str:
        gpus = ",".join(str(gpu[1]) for gpu in self._gpus)
        state = "released" if self._released else f"on GPU {gpus}" if gpus else "not yet held"
        return f"<gpulease.Lease {self._id or '-'} {state}>"

    def release(self) -> None:
        """Gives the GPUs back. Does nothing the second time; the lease of `use()` only warns."""
        if self._call is _native.ask_to_use:
            warn("the lease of use() lasts until the process ends; acquire() gives one to release")
            return
        if self._begun and not self._gpus and not self._released:
            raise Error("this lease is still being waited for; cancel the task that waits")
        try:
            if self.held and self._owner == os.getpid():
                self._return_memory()
        finally:
            self._drop()

    def __enter__(self) -> Self:
        self._check_unreleased()
        self._wait()
        self._in_block = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __await__(self) -> Generator[Any, None, Lease]:
        return self._wait_in_loop().__await__()

    async def __aenter__(self) -> Self:
        await self._wait_in_loop()
        self._in_block = True
        return self

    async def _wait_in_loop(self) -> Self:
        from . import _async

        self._check_unreleased()
        if not self._gpus:
            await _async.wait(self)
        return self

    async def __aexit__(self, *exception: object) -> None:
        from . import _async

        await _async.call(self.release)

    def _warn_of_earlier(self, is_interactive: bool) -> None:
        """Code that runs again takes another lease, and keeps the one that it took before."""
        for earlier in held().values():
            repeats = is_interactive or earlier._options == self._options
            if repeats and earlier._thread == self._thread and not earlier._in_block:
                gpus = ",".join(map(str, earlier.indices))
                warn(
                    f"this process still holds lease {earlier.id} on GPU {gpus} from an earlier "
                    f'acquire(); release it with gpulease.held()["{earlier.id}"].release(), '
                    "or write `with gpulease.acquire() as lease:`"
                )

    def _check_unreleased(self) -> None:
        if self._released:
            raise Error("this lease has been released; call acquire() again")

    def _begin(self) -> None:
        self._check_unreleased()
        if self._begun:
            raise Error("another task or thread has asked for this lease; each needs its own")
        self._begun = True

    def _ask(self) -> bool:
        """Returns whether it has to wait."""
        waits = _native.ask_with(self._call, self._options, self._handle) == _native.WAITING
        self._id = _native.lease_id(self._handle).decode()
        warning = _native.warning(self._handle)
        if warning:
            warn(warning.decode(errors="replace"))
        if waits and not self._quiet and sys.stderr:
            reason = _native.reason(self._handle).decode(errors="replace")
            print(f"gpulease: waiting as {self._id}: {reason}", file=sys.stderr, flush=True)
        return waits

    def _note_grant(self) -> None:
        handle = self._handle
        self._gpus = [
            (
                _native.ordinal(handle, i),
                _native.index(handle, i),
                _native.uuid(handle, i).decode(),
                _native.vram_bytes(handle, i),
            )
            for i in range(_native.count(handle))
        ]
        if self._call is _native.ask:
            _held[self._id] = self

    def _wait(self) -> list[tuple[int, int, str, int]]:
        if self._gpus:
            return self._gpus
        self._begin()
        try:
            waits = self._ask()
            while waits:
                waits = _native.wait(self._handle, _SLICE_MS) == _native.WAITING
            self._note_grant()
        except BaseException:
            self._drop()
            raise
        return self._gpus

    def _drop(self) -> None:
        handle, self._handle, self._released = self._handle, c_void_p(), True
        _held.pop(self._id, None)
        _native.release(handle)

    def _empty_cache(self) -> int:
        """Returns the memory that would still keep a GPU busy."""
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        if cuda and cuda.is_initialized():
            cuda.empty_cache()
        left_bytes: int = _native.lingering_bytes(self._handle)
        return left_bytes

    def _return_memory(self) -> None:
        if not self._empty_cache():
            return
        import gc

        # Tensors may be alive only in reference cycles. Collecting is too slow to do every time.
        gc.collect()
        left_bytes = self._empty_cache()
        if left_bytes:
            warn(
                f"this process still has {left_bytes / 2**30:.1f} GiB on the GPU, which stays busy "
                "for others; delete models and tensors before the lease ends"
            )

    def _copy_variables(self) -> None:
        """os.environ is a copy, which the library's own changes do not reach."""
        i = 0
        while item := _native.variable(self._handle, i):
            name, is_set, value = item.partition(b"=")
            if is_set:
                os.environb[name] = value
            else:
                os.environb.pop(name, None)
            i += 1
