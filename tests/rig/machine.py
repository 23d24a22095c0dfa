"""A private stand-in machine, and the ways to run things on it."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import pytest
from sim import overlap

from .build import TESTS
from .job import Job
from .process import DEADLINE_S, Process, Reaper

SCRUBBED = ("CUDA_", "SLURM_", "GPULEASE_", "SIM_", "XDG_", "NO_COLOR", "COLUMNS", "LINES")
SHARE_OPTIONS = {"--vram", "--share", "--per-gpu", "--mps"}


def _words(args: Iterable[object]) -> list[str]:
    return [str(arg) for arg in args]


def _make_folder(path: Path, mode: int) -> Path:
    path.mkdir()
    path.chmod(mode)
    return path


class Machine:
    """Every method that starts a process takes `user=` (a uid), `env=` (changes; None unsets a
    variable) and the other keywords of `subprocess.Popen`."""

    def __init__(self, build: Path) -> None:
        self.build = build
        # Short, since sockets are made below it. Its mode is that of /var/tmp.
        self.root = Path(tempfile.mkdtemp(prefix="gl-"))
        self.root.chmod(0o1777)
        self.state_dir = self.root / "state"
        self.config = self.root / "gpulease.conf"
        self.work_dir = _make_folder(self.root / "work", 0o777)
        self.sim_dir = _make_folder(self.root / "sim", 0o777)
        self.log = self.sim_dir / "jobs.log"
        for shared in (self.config, self.log, self.sim_dir / "contexts"):
            shared.touch()
            shared.chmod(0o644 if shared == self.config else 0o666)
        self.env = self._base_env()
        self.overlap_expected = False
        self._output_dir = _make_folder(self.root / "output", 0o755)
        self._numbers = itertools.count(1)
        self._jobs: list[Job] = []
        self._reaper = Reaper()

    def _base_env(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if not name.startswith(SCRUBBED)}
        libraries = [self.build / "sim", self.build / "lib", env.get("LD_LIBRARY_PATH")]
        return env | {
            "GPULEASE_DIR": str(self.state_dir),
            "GPULEASE_CONFIG": str(self.config),
            "SIM_DIR": str(self.sim_dir),
            # Lets simjob, which has no sanitizer, load a hook that has.
            "ASAN_OPTIONS": f"{env.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
            "PATH": f"{self.build}/bin:{self.build}/sim:{env['PATH']}",
            "LD_LIBRARY_PATH": ":".join(_words(filter(None, libraries))),
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        log = self.log.read_text()
        self._reaper.end_all()
        for job in self._jobs:
            job.open_gate()
        shutil.rmtree(self.root)
        faults = overlap.check(log)
        assert self.overlap_expected or not faults, "double booking:\n" + "\n".join(faults)

    # The machine

    def load(self, name: str, *lines: str) -> None:
        """Becomes one of tests/sim/machines, with `lines` added to its description."""
        draft = self.sim_dir / "draft"
        namespace = f"pid-namespace {os.stat('/proc/self/ns/pid').st_ino}"
        text = (TESTS / "sim/machines" / name).read_text()
        draft.write_text("\n".join([text, namespace, *lines, ""]))
        draft.chmod(0o644)
        draft.replace(self.sim_dir / "machine")
        self.forget_readings()

    def set(self, *lines: str) -> None:
        """Adds lines to the description. Running programs see them at their next driver call."""
        with (self.sim_dir / "machine").open("a") as description:
            description.write("\n".join([*lines, ""]))
        self.forget_readings()

    def forget_readings(self) -> None:
        """Stands for the 250 ms after which gpulease no longer reuses a reading of the driver."""
        for reading in self.state_dir.glob("v*/reading-*"):
            reading.unlink(missing_ok=True)

    def use_nvml(self, variant: str) -> None:
        """Gives later processes the `minimal` or the `v3` build of NVML."""
        self.env["LD_LIBRARY_PATH"] = f"{self.build}/sim/{variant}:{self.env['LD_LIBRARY_PATH']}"

    def configure(self, *lines: str) -> None:
        """Writes gpulease's settings file."""
        self.config.write_text("\n".join([*lines, ""]))

    @property
    def devices(self) -> dict[str, int]:
        """The UUID of every GPU and MIG instance, with the index of the GPU."""
        listing = self.execute("simjob", "--list")
        assert listing.returncode == 0, listing
        return {uuid: int(index) for index, uuid in map(str.split, listing.stdout.splitlines())}

    @property
    def uuids(self) -> list[str]:
        """The GPUs' UUIDs, by NVML index."""
        return [uuid for uuid in self.devices if uuid.startswith("GPU-")]

    def starts(self) -> list[dict[str, Any]]:
        """The start events of all the simjobs so far, oldest first."""
        events = map(json.loads, self.log.read_text().split("\n")[:-1])
        return [event for event in events if event["event"] == "start"]

    def history(self) -> list[dict[str, Any]]:
        """The lines of every user's history."""
        files = sorted(self.state_dir.glob("history-*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def home(self, user: int | None = None) -> Path:
        uid = os.geteuid() if user is None else user
        home = self.root / f"home-{uid}"
        if not home.exists():
            os.chown(_make_folder(home, 0o700), uid, -1)
        return home

    # Any command

    def _options(
        self, user: int | None = None, env: Mapping[str, object] | None = None, **options: Any
    ) -> dict[str, Any]:
        if user is not None:
            if os.geteuid() != 0:
                pytest.skip("acting as another user needs root")
            options = {"user": user, "group": user, "extra_groups": []} | options
        home = self.home(user)
        merged = {**self.env, "HOME": home, "XDG_STATE_HOME": home / "state", **(env or {})}
        return {
            "output": self._output_dir / str(next(self._numbers)),
            "env": {name: str(value) for name, value in merged.items() if value is not None},
            "cwd": self.work_dir,
            **options,
        }

    def spawn(self, *command: object, **options: Any) -> Process:
        """Starts any command in the background."""
        return Process(_words(command), **self._options(**options))

    def execute(
        self,
        *command: object,
        input: str | bytes | None = None,
        timeout_s: float = DEADLINE_S,
        **options: Any,
    ) -> Process:
        """Runs any command to its end."""
        with tempfile.TemporaryFile() as stdin:
            if input is not None:
                stdin.write(input.encode() if isinstance(input, str) else input)
                stdin.seek(0)
                options["stdin"] = stdin
            process = self.spawn(*command, **options)
        process.wait(timeout_s)
        return process

    def simjob(
        self,
        *job_options: object,
        launcher: Sequence[object] = (),
        name: str | None = None,
        **options: Any,
    ) -> Job:
        """Starts a gated simjob under any launcher, or none."""
        name = name or f"job{next(self._numbers)}"
        job = Job(self, name, _words(launcher), _words(job_options), **self._options(**options))
        self._jobs.append(job)
        return job

    def outsider(self, gpu: int | str, size: int | str = 0, **options: Any) -> Job:
        """A simjob without gpulease, on an NVML index or a UUID. Returns once it is there."""
        uuid = gpu if isinstance(gpu, str) else self.uuids[gpu]
        options["env"] = {"CUDA_VISIBLE_DEVICES": uuid, **options.get("env", {})}
        job = self.simjob("--outsider", "--memory", size, **options)
        job.wait_started()
        self.forget_readings()
        return job

    # gpulease

    def start(self, *args: object, **options: Any) -> Process:
        """Starts gpulease in the background."""
        return self.spawn(self.build / "bin/gpulease", *args, **options)

    def run(self, *args: object, **options: Any) -> Process:
        """Runs gpulease to its end."""
        return self.execute(self.build / "bin/gpulease", *args, **options)

    def status(self, **options: Any) -> dict[str, Any]:
        result = self.run("status", "--json", **options)
        assert result.returncode == 0, result
        return dict(json.loads(result.stdout))

    def job(
        self,
        *request: object,
        job_options: Sequence[object] = (),
        prefix: Sequence[object] = (),
        name: str | None = None,
        **options: Any,
    ) -> Job:
        """Starts `PREFIX gpulease run --label NAME REQUEST -- simjob JOB_OPTIONS`, gated."""
        name = name or f"job{next(self._numbers)}"
        if SHARE_OPTIONS & {word.partition("=")[0] for word in _words(request)}:
            job_options = ["--share", *job_options]
        launcher = [*prefix, self.build / "bin/gpulease", "run", "--label", name, *request, "--"]
        return self.simjob(*job_options, launcher=launcher, name=name, **options)
