"""gpulease.h, through ctypes, which releases the GIL for the length of every call."""

from __future__ import annotations

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p

from ._errors import BY_CODE, Error, InvalidRequest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

SONAME = "libgpulease.so.0"
WAITING = 1


class _Failure(ctypes.Structure):
    _fields_ = (("code", c_int), ("message", ctypes.c_char * 508))


def _load() -> ctypes.CDLL:
    bundled = os.path.join(os.path.dirname(__file__), SONAME)
    try:
        return ctypes.CDLL(bundled if os.path.exists(bundled) else SONAME)
    except OSError as error:
        raise ImportError(f"{error}; install gpulease, or set LD_LIBRARY_PATH") from None


_library = _load()


def _plain(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    return ctypes.CFUNCTYPE(result, *parameters)((f"gpulease_{name}", _library))


def _checked(name: str, *parameters: Any) -> Callable[..., int]:
    """Binds a call whose last parameter is a gpulease_error, and raises that instead."""
    function = _plain(name, c_int, *parameters, POINTER(_Failure))

    def call(*arguments: object) -> int:
        failure = _Failure()
        result: int = function(*arguments, failure)
        if result < 0:
            raise BY_CODE.get(result, Error)(failure.message.decode(errors="replace"))
        return result

    return call


version = _plain("version", c_char_p)
request_new = _plain("request_new", c_void_p)
request_free = _plain("request_free", None, c_void_p)
request_option = _plain("request_option", c_char_p, c_int)
request_set = _checked("request_set", c_void_p, c_char_p, c_char_p)
ask = _checked("ask", c_void_p, POINTER(c_void_p))
ask_to_use = _checked("ask_to_use", c_void_p, POINTER(c_void_p))
fd = _plain("fd", c_int, c_void_p)
poll = _checked("poll", c_void_p)
wait = _checked("wait", c_void_p, c_int)
release = _plain("release", None, c_void_p)
lease_id = _plain("id", c_char_p, c_void_p)
reason = _plain("reason", c_char_p, c_void_p)
warning = _plain("warning", c_char_p, c_void_p)
count = _plain("count", c_int, c_void_p)
ordinal = _plain("ordinal", c_int, c_void_p, c_int)
index = _plain("index", c_int, c_void_p, c_int)
uuid = _plain("uuid", c_char_p, c_void_p, c_int)
vram_bytes = _plain("vram_bytes", c_int64, c_void_p, c_int)
variable = _plain("variable", c_char_p, c_void_p, c_int)
lingering_bytes = _plain("lingering_bytes", c_int64, c_void_p)
find_ordinal = _checked("find_ordinal", c_char_p)
status_json = _checked("status_json", POINTER(c_char_p))
devices_json = _checked("devices_json", POINTER(c_char_p))
job_json = _checked("job_json", c_char_p, POINTER(c_char_p))
job_set = _checked("job_set", c_char_p, POINTER(c_char_p))
_free = ctypes.CFUNCTYPE(None, c_void_p)(("free", ctypes.CDLL(None)))


def spell(value: object) -> bytes:
    """A Python value, as it would be typed on the command line."""
    if isinstance(value, bool):
        return b"yes" if value else b"no"
    if isinstance(value, (list, tuple, set, range)):
        return b",".join(map(spell, value))
    if hasattr(value, "total_seconds"):
        return b"%.3fs" % value.total_seconds()
    text = os.fsencode(
        f"{value:.3f}".rstrip("0").rstrip(".") if type(value) is float else str(value)
    )
    if b"\0" in text:
        raise InvalidRequest(f"{value!r} holds a NUL character; take it out")
    return text


def _translate(name: str, value: object) -> object:
    """What Python programmers write for an option, where the command line has no such form."""
    if name == "wait" and isinstance(value, bool):
        return None if value else 0
    # A smaller number was hardly meant as bytes, and is refused for its lack of a unit.
    if name in ("vram", "min_total_vram") and isinstance(value, int) and value >= 2**20:
        return f"{value}B"
    if name == "gpus" and isinstance(value, (list, tuple, set, range)):
        raise InvalidRequest(f"gpus is a count; write gpus={len(value)}, on={value!r}")
    return value


def _option_names() -> list[bytes]:
    names: list[bytes] = []
    while name := request_option(len(names)):
        names.append(name)
    return names


def _set_option(request: int, name: str, value: object) -> None:
    value = _translate(name, value)
    try:
        if value is not None:
            request_set(request, name.encode(), spell(value))
    except InvalidRequest:
        names = [known.decode().replace("-", "_") for known in _option_names()]
        if name.lower().replace("-", "_") in names:
            raise
        raise InvalidRequest(
            f"unknown option {name!r}; the options are {', '.join(names)}"
        ) from None


def ask_with(call: Callable[..., int], options: Mapping[str, object], handle: c_void_p) -> int:
    """Makes a request of the options, and passes it to `ask` or `ask_to_use`."""
    request = request_new()
    if not request:
        raise MemoryError
    try:
        for name, value in options.items():
            _set_option(request, name, value)
        return call(request, handle)
    finally:
        request_free(request)


def set_job(job: object, options: Mapping[str, object]) -> None:
    words = [spell(word) for pair in options.items() if pair[1] is not None for word in pair]
    job_set(spell(job), (c_char_p * (len(words) + 1))(*words))


def read_json(call: Callable[..., int], *arguments: object) -> Any:
    import json

    text = c_char_p()
    call(*arguments, text)
    try:
        return json.loads(text.value or b"")
    finally:
        _free(text)
