"""`gpulease status`: its tables, its metrics and its live view."""

import fcntl
import os
import pty
import re
import select
import shutil
import signal
import struct
import termios
import unicodedata
from contextlib import suppress

import pytest
from rig import ALICE, BOB, GIB, until

UTF8 = {"LC_ALL": "C.UTF-8"}
HOSTILE = '=cmd()\x1b[31m\n"\\\udcff'
CLEANED = '=cmd()\\x1b[31m\\x0a"\\\\xff'


def table(machine, *options, columns=None, **keywords):
    result = machine.run("status", *options, env={**UTF8, "COLUMNS": columns}, **keywords)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def row(text, start):
    """The words of the first row that begins so."""
    return next(line for line in text.splitlines()[1:] if line.startswith(start)).split()


def width(line):
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) == "W")
        for c in line
    )


def samples(machine):
    text = table(machine, "--prometheus")
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    checked = machine.execute("promtool", "check", "metrics", input=text)
    assert checked.returncode == 0, checked
    pairs = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
    return {name.removeprefix("gpulease_"): float(value) for name, _, value in pairs}


class Terminal:
    """gpulease on a pseudo-terminal."""

    def __init__(self, machine, *args, **env):
        self.master, self.slave = pty.openpty()
        self.resize(24, 80)
        self.modes = termios.tcgetattr(self.slave)
        self.output = b""
        env = {**UTF8, "TERM": "xterm", "COLUMNS": None, **env}
        self.process = machine.start(*args, stdin=self.slave, stdout=self.slave, env=env)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self):
        with suppress(OSError):
            while select.select([self.master], [], [], 0)[0]:
                self.output += os.read(self.master, 65536)
        return self.output.decode(errors="replace")

    def frame(self):
        """The lines of the last whole frame, without their escape codes."""
        frames = [frame for frame in self.read().split("\x1b[H") if "q quits" in frame]
        return re.sub(r"\x1b\[[?\d;]*\w", "", frames[-1]).splitlines() if frames else []

    def wait_for(self, text):
        until(lambda: text in " ".join(self.frame()), lambda: f"{text!r} in {self.frame()}")

    def wait_restored(self):
        until(lambda: self.read().endswith("\x1b[?25h\x1b[?1049l"), "the screen to be given back")
        until(lambda: termios.tcgetattr(self.slave) == self.modes, "the terminal's modes")


@pytest.fixture
def terminal(machine):
    opened = []

    def start(*args, **env):
        opened.append(Terminal(machine, *args, **env))
        return opened[-1]

    yield start
    for each in opened:
        os.close(each.master)
        os.close(each.slave)


def test_no_command_shows_the_status(machine):
    assert machine.run().stdout.startswith("4 of 4 GPUs free, 0 leases, 0 waiting\n")


@pytest.mark.machine("four", "gpu 1 utilisation 60")
def test_a_holder_is_shown_with_its_gpu_memory_and_time(machine):
    job = machine.job("--on", 1, "--time", "2h", job_options=["--memory", "40G"], user=ALICE)
    job.wait_started()
    text, lease = table(machine), job.lease()
    assert row(text, "1 ")[-6:] == [
        "■■■■■·····",
        "40.5/80",
        "■■■··",
        "60%",
        "leased",
        lease["user"],
    ]
    words = row(text, lease["id"])
    assert words[1:6] == [lease["user"], "1", "40.5", "GiB", "whole"]
    assert words[7:] == ["1h59m", job.name]


@pytest.mark.machine("one", "gpu 0 utilisation 50")
def test_promises_are_shown_against_use_and_overruns_flagged(machine):
    modest = machine.job("--vram", "30G", job_options=["--memory", "2G"])
    greedy = machine.job("--no-hook", "--vram", "2G", job_options=["--memory", "6G"])
    modest.wait_started(), greedy.wait_started()
    text = table(machine)
    assert "■□□□······" in row(text, "0 ")
    assert " ".join(row(text, greedy.lease()["id"])).endswith(
        f"{greedy.name} over its promise; not limited"
    )
    assert row(text, modest.lease()["id"])[3:7] == ["2.5", "GiB", "30", "GiB"]
    assert text.count("over its promise") == 1


@pytest.mark.machine("four", "gpu 0-1 utilisation 90")
def test_holders_that_do_nothing_are_idle(machine):
    jobs = [
        machine.job("--on", 0),
        machine.job("--on", 1, job_options=["--no-context"]),
        machine.job("--on", 2),
    ]
    assert [job.wait_started() for job in jobs] == [[0], [1], [2]]
    assert [job.lease()["idle"] for job in jobs] == [False, True, True]
    assert ["idle" in row(table(machine), job.lease()["id"]) for job in jobs] == [False, True, True]


def test_strays_and_outsiders_are_named(machine):
    launcher = ["gpulease", "run", "--no-hook", "--on", 0, "env", "CUDA_VISIBLE_DEVICES=1"]
    stray = machine.simjob("--outsider", launcher=launcher)
    outsider = machine.outsider(2, "3G", user=BOB)
    assert stray.wait_started() == [1]
    text, lease = table(machine), machine.status()["leases"][0]["id"]
    assert row(text, f"pid {stray.job_pid} ")[-4:] == ["stray", "from", "lease", lease]
    assert "1 stray" in " ".join(row(text, lease))
    assert row(text, f"pid {outsider.job_pid} ")[3:] == ["2", "3.5", "GiB", "simjob"]


@pytest.mark.machine("four", "gpu 0 used 21504", "gpu 1 lost 999", "gpu 2 mode exclusive")
def test_what_is_wrong_with_a_gpu_is_said_beside_it(machine):
    text = table(machine)
    assert " ".join(row(text, "0 ")).endswith("busy 21 GiB in use has no visible owner")
    assert " ".join(row(text, "1 ")).endswith("- - error the driver gives error 999")
    assert " ".join(row(text, "2 ")).endswith("free exclusive-process mode")


@pytest.mark.machine("one", "gpu 0 hide-process-memory yes")
def test_unknown_memory_is_not_shown_as_zero(machine):
    job = machine.job("--no-hook")
    job.wait_started()
    assert row(table(machine), job.lease()["id"])[3] == "-"
    assert not any(name.startswith("lease_memory_used") for name in samples(machine))


@pytest.mark.machine("one")
def test_a_waiter_is_shown_with_its_reason(machine):
    machine.job().wait_started()
    waiter = machine.job("--vram", "10G").wait_queued()
    words = row(table(machine), waiter["id"])
    assert words[2:6] == ["1", "x", "10", "GiB"]
    assert " ".join(words).endswith(waiter["reason"])


def test_a_free_gpu_says_for_whom_it_is_kept(machine):
    machine.job("--on", 0).wait_started()
    waiter = machine.job("-n", 4).wait_queued()
    assert row(table(machine), "1 ")[-4:] == ["free", "kept", "for", waiter["id"]]


@pytest.mark.machine("dgx2")
def test_a_long_queue_on_sixteen_gpus_fits_80_columns(machine):
    machine.job("-n", "all", "--label", "long " * 20).wait_started()
    for _ in range(40):
        machine.start("run", "-q", "--label", "sweep " * 20, "true", user=ALICE)
    until(lambda: len(machine.status()["queue"]) == 40)
    mine = machine.job(user=BOB).wait_queued()["id"]
    text = table(machine, columns=80, user=BOB)
    assert max(map(width, text.splitlines())) <= 80
    assert mine in text
    left_out = int(re.search(r"and (\d+) more \(\w+ \1\); --all lists them", text)[1])
    assert left_out + text.count("1 whole") == 41
    assert table(machine, "--all").count("1 whole") == 41


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_wide_and_combining_characters_are_measured_as_shown(machine, locale):
    for label in ("学習" * 20, "e\u0301" * 40, "x" * 100):
        machine.job("--label", label).wait_started()
    text = machine.run("status", env={"LC_ALL": locale, "COLUMNS": 60}).stdout
    cut = [line for line in text.splitlines() if " whole " in line]
    assert len(cut) == 3
    assert all(line.endswith(("…", "~")) and width(line) in (59, 60) for line in cut)
    assert ("·" in text) == (locale != "C")


def test_a_hostile_label_stays_text(machine):
    job = machine.job("--label", HOSTILE)
    job.wait_started()
    assert machine.status()["leases"][0]["label"] == CLEANED
    assert CLEANED in table(machine)
    escaped = CLEANED.replace("\\", "\\\\").replace('"', '\\"')
    assert any(f'label="{escaped}"' in name for name in samples(machine))
    job.finish()
    assert CLEANED in table(machine)


def test_only_ones_own_recent_jobs_are_listed_newest_first(machine):
    for label, script in [("old", ":"), ("a", "exit 3"), ("b", "kill -9 $$"), ("c", ":")]:
        machine.run("run", "--label", label, "sh", "-c", script, user=ALICE)
    machine.run("run", "--label", "other", "true", user=BOB)
    lines = table(machine, user=ALICE).partition("YOURS")[2].splitlines()[1:]
    results = [(" ".join(line.split()[1:-3]), line.split()[-1]) for line in lines]
    assert results == [("succeeded", "c"), ("killed by signal 9", "b"), ("failed with 3", "a")]


@pytest.mark.machine("one")
def test_detached_jobs_are_listed_once_and_only_to_their_owner(machine):
    machine.job().wait_started()
    first = machine.run("submit", "true", user=ALICE).stdout.strip()
    second = machine.run("submit", "--after", first, "true", user=ALICE).stdout.strip()
    text = table(machine, user=ALICE)
    assert (text.count(first), row(text, second)[1]) == (1, "pending")
    assert second not in table(machine, user=BOB)


@pytest.mark.machine("one")
def test_an_interrupted_job_stays_in_sight_until_it_is_queued_again(machine):
    script = "[ -e once ] || { touch once; kill -9 $PPID; }"
    job = machine.run("submit", "sh", "-c", script).stdout.strip()
    until(lambda: "interrupted" in table(machine))
    for _ in range(6):
        assert machine.run("wait", machine.run("submit", "true").stdout.strip()).returncode == 0
    text = table(machine)
    assert (text.count(job), row(text, job)[1]) == (1, "interrupted")
    assert machine.execute(*text.split("`")[1].split()).returncode == 0
    assert machine.run("wait", job).returncode == 0
    assert "interrupted" not in table(machine)


def test_recent_jobs_come_from_the_end_of_a_long_history(machine):
    machine.run("run", "--label", "early", "true")
    history = machine.state_dir / f"history-{os.geteuid()}.jsonl"
    history.write_text(history.read_text() * 1000)
    machine.run("run", "--label", "latest", "true")
    lines = table(machine).partition("YOURS")[2].splitlines()[1:]
    assert [line.split()[-1] for line in lines] == ["latest", "early", "early"]


@pytest.mark.machine("one", "gpu 0 utilisation 25")
def test_metrics_agree_with_the_machine(machine):
    job = machine.job("--no-hook", "--vram", "1G", job_options=["--memory", "2G"])
    job.wait_started()
    waiter = machine.job(user=ALICE).wait_queued()
    metrics, lease = samples(machine), job.lease()
    gpu = f'gpu="0",uuid="{machine.uuids[0]}"'
    holder = f'id="{lease["id"]}",user="{lease["user"]}",label="{job.name}"'
    assert metrics[f'gpu_state{{{gpu},state="shared"}}'] == 1
    assert metrics[f'gpu_state{{{gpu},state="free"}}'] == 0
    assert metrics[f"gpu_utilization_ratio{{{gpu}}}"] == 0.25
    assert metrics[f"gpu_memory_promised_bytes{{{gpu}}}"] == GIB
    assert metrics[f"lease_memory_used_bytes{{{holder}}}"] == lease["used_bytes"]
    assert metrics[f"lease_overrun{{{holder}}}"] == 1
    assert metrics["waiters"] == metrics[f'user_waiters{{user="{waiter["user"]}"}}'] == 1


@pytest.mark.parametrize("name", ["mig", "unified", "dgx2"])
def test_odd_machines_give_valid_metrics_and_narrow_tables(machine, name):
    machine.load(name)
    gpus = machine.status()["gpus"]
    assert sum(value for key, value in samples(machine).items() if "gpu_state" in key) == len(gpus)
    assert max(map(width, table(machine, columns=80).splitlines())) <= 80


@pytest.mark.parametrize(
    ("env", "coloured"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_colour_is_for_terminals_that_want_it(machine, terminal, env, coloured):
    shown = terminal("status", **env)
    assert shown.process.wait() == 0
    until(lambda: shown.read().count("free") == 5)
    assert ("\x1b" in shown.read()) == coloured
    assert "\x1b" not in table(machine)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--watch"], "needs a terminal"),
        (["--json", "--prometheus"], "choose one"),
        (["--interval", "0"], "the shortest is 100ms"),
        (["--interval", "soon"], "--interval"),
    ],
)
def test_bad_options_are_refused(machine, options, message):
    result = machine.run("status", *options)
    assert (result.returncode, result.stdout) == (125, "")
    assert message in result.stderr


def test_a_stopped_holder_is_flagged(machine):
    job = machine.job()
    job.wait_started()
    assert "stopped" not in table(machine)
    job.signal_group(signal.SIGTSTP)
    until(lambda: "stopped" in table(machine))


def test_watch_follows_the_machine_without_clearing_the_screen(machine, terminal):
    shown = terminal("status", "--watch", "--interval", "0.1")
    shown.wait_for("4 of 4 GPUs free")
    machine.job(name="newcomer")
    shown.wait_for("newcomer")
    os.write(shown.master, b"q")
    shown.wait_restored()
    assert shown.process.wait() == 0
    assert "\x1b[2J" not in shown.read()


@pytest.mark.machine("dgx2")
def test_watch_redraws_at_once_for_a_new_size(machine, terminal):
    shown = terminal("status", "--interval", "1h")
    shown.wait_for("16 of 16 GPUs free")
    shown.resize(10, 55)
    shown.process.signal(signal.SIGWINCH)
    shown.wait_for("10 more lines not shown")
    assert len(shown.frame()) == 10
    assert max(map(width, shown.frame())) <= 55


@pytest.mark.parametrize(("name", "count"), [("four", 28), ("dgx2", 16)])
def test_watch_keeps_the_queue_in_a_small_window(machine, terminal, name, count):
    machine.load(name)
    for _ in range(count):
        machine.start("run", "--share", "sleep", 600)
    until(lambda: len(machine.status()["leases"]) == count)
    machine.job(name="patient").wait_queued()
    terminal("status", "--watch").wait_for("patient")


def test_watch_outlasts_a_driver_error(machine, terminal):
    shown = terminal("status", "--interval", "0.1")
    shown.wait_for("4 of 4 GPUs free")
    machine.set("fault nvmlDeviceGetCount 999")
    shown.wait_for("out of date")
    machine.set("fault nvmlDeviceGetCount none")
    until(lambda: shown.frame()[0].startswith("4 of 4"))


@pytest.mark.machine("four", "fault nvmlInit hang")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_watch_and_restores_the_terminal_while_the_driver_hangs(
    machine, terminal, number
):
    machine.configure("driver_timeout = 1h")
    shown = terminal("status", "--watch")
    shown.wait_for("Reading the driver")
    shown.process.signal_group(number)
    shown.wait_restored()
    assert shown.process.wait() == -number


def test_ctrl_z_gives_the_terminal_back_until_fg(machine, terminal):
    shown = terminal("status", "--interval", "1h")
    shown.wait_for("4 of 4 GPUs free")
    shown.process.signal(signal.SIGTSTP)
    shown.wait_restored()
    os.waitid(os.P_PID, shown.process.pid, os.WSTOPPED)
    shown.output = b""
    shown.process.signal(signal.SIGCONT)
    shown.wait_for("4 of 4 GPUs free")
