"""A real Jupyter kernel on a machine, reached through Unix sockets."""

from __future__ import annotations

import os
import sys
from typing import Self

from jupyter_client import BlockingKernelClient
from jupyter_client.connect import write_connection_file

from .machine import Machine
from .process import DEADLINE_S
from .python import PRELUDE, python_env


class Kernel:
    """Its cells have PRELUDE's helpers."""

    def __init__(self, machine: Machine) -> None:
        path = str(machine.work_dir / "kernel.json")
        write_connection_file(path, transport="ipc", ip=str(machine.work_dir / "k"), key=b"test")
        self._client = BlockingKernelClient(connection_file=path)
        self._client.load_connection_file()
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", path]
        self.process = machine.spawn(
            *command, env=python_env(machine) | {"JPY_PARENT_PID": os.getpid()}
        )
        self._cell = ""

    def __enter__(self) -> Self:
        self._client.start_channels(hb=False)
        self._client.wait_for_ready(3 * DEADLINE_S)
        self.run(PRELUDE)
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.shutdown()
        try:
            self.process.wait()
        finally:
            self._client.stop_channels()

    def start(self, code: str) -> None:
        self._cell = self._client.execute(code)

    def output(self) -> str:
        """Waits for the cell, and returns what it printed and the name of any exception."""
        text = ""
        while True:
            message = self._client.get_iopub_msg(timeout=DEADLINE_S)
            content = message["content"]
            if message["parent_header"].get("msg_id") != self._cell:
                continue
            if content.get("execution_state") == "idle":
                return text
            text += content.get("text", "") + content.get("ename", "")

    def run(self, code: str) -> str:
        self.start(code)
        return self.output()
