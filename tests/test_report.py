"""`gpulease report`, and the reading of history files that anyone may have written."""

import csv
import json
import os
import signal
import subprocess
import time

import pytest
from pytest import approx
from rig import ALICE, BOB, GIB, until

HOUR_MS = 3_600_000


def line(hours_ago=2, hours=1, wait_ms=0, **changes):
    """A lease that began `hours_ago`, as a line of the history."""
    started_ms = int(time.time() * 1000 - hours_ago * HOUR_MS)
    fields = {
        "v": 1,
        "id": "abcd1234",
        "parent": None,
        "uid": os.geteuid(),
        "label": "train",
        "gpus": ["GPU-a"],
        "share": False,
        "vram_bytes": None,
        "peak_bytes": None,
        "queued_ms": started_ms - wait_ms,
        "started_ms": started_ms,
        "ended_ms": started_ms + int(hours * HOUR_MS),
        "outcome": "exited",
        "status": 0,
    }
    return json.dumps(fields | changes) + "\n"


def write_history(machine, *lines, user=None):
    machine.status()
    path = machine.state_dir / f"history-{user or os.geteuid()}.jsonl"
    path.write_text("".join(lines), errors="surrogateescape")
    if user:
        if os.geteuid() != 0:
            pytest.skip("acting as another user needs root")
        os.chown(path, user, user)
    return path


def report(machine, *options, **keywords):
    result = machine.run("report", "--json", *options, **keywords)
    assert result.returncode == 0, result
    return json.loads(result.stdout)


def column(rows, key, by="name"):
    return {row[by]: row[key] for row in rows}


def test_an_empty_history_is_no_error(machine):
    assert machine.run("report").stdout.endswith("\n0 leases\n")
    assert report(machine)["total"]["median_wait_ms"] is None


def test_real_jobs_of_several_users_are_counted_after_a_reboot(machine):
    machine.run("run", "-n", 2, "true", user=ALICE, umask=0o077)
    machine.run("run", "false", user=BOB)
    machine.run("run", "--time", "10ms", "sleep", 60, user=BOB)
    (live,) = machine.state_dir.glob("v1-*")
    live.rename(live.with_name("v1-an-earlier-boot"))
    summary = report(machine, user=BOB)
    assert column(summary["users"], "leases", by="uid") == {ALICE: 1, BOB: 2}
    assert column(summary["labels"], "failures") == {"true": 0, "false": 1, "sleep": 1}
    assert sum(column(summary["gpus"], "leases").values()) == 4
    assert summary["damaged_lines"] == 0


def test_hours_are_summed_by_user_gpu_and_label(machine):
    first, second = machine.uuids[:2]
    write_history(machine, line(9, 3, gpus=[first, second]), user=ALICE)
    write_history(machine, line(5, 2, gpus=[second], label="eval"), line(), user=BOB)
    summary = report(machine)
    assert column(summary["users"], "gpu_hours", by="uid") == {ALICE: 6, BOB: 3}
    assert column(summary["labels"], "gpu_hours") == {"train": 7, "eval": 2}
    gpus = [(gpu["index"], gpu["name"], gpu["gpu_hours"]) for gpu in summary["gpus"]]
    assert gpus == [(0, first, 3), (1, second, 5), (None, "GPU-a", 1)]


def test_shares_are_counted_apart_and_nested_leases_add_no_hours(machine):
    inner = line(parent="abcd1234", status=1)
    write_history(machine, line(), inner, line(share=True), line(share=True))
    total = report(machine)["total"]
    assert (total["gpu_hours"], total["share_hours"]) == (1, 2)
    assert (total["leases"], total["nested"], total["failures"]) == (4, 1, 1)


def test_a_real_nested_lease_is_known_as_such(machine):
    machine.run("run", "--label", "outer", "gpulease", "run", "--label", "inner", "sleep", 0.01)
    hours = column(report(machine)["labels"], "gpu_hours")
    assert hours["inner"] == 0 < hours["outer"]


def test_only_the_part_within_the_period_counts(machine):
    write_history(machine, line(30, 10), line(50, 1), line(-5, 1))
    total = report(machine, "--since", "1d")["total"]
    assert (total["leases"], total["gpu_hours"]) == (1, approx(4, abs=0.02))


def test_a_running_lease_counts_once(machine):
    job = machine.job()
    job.wait_started()
    total = report(machine)["total"]
    assert (total["leases"], total["running"]) == (1, 1)
    job.finish()
    total = report(machine)["total"]
    assert (total["leases"], total["running"]) == (1, 0)


def test_a_killed_holder_is_lost_and_stays_its_owners(machine):
    write_history(machine, line(uid=ALICE, outcome="lost", ended_ms=None, status=None), user=BOB)
    summary = report(machine)
    assert column(summary["users"], "failures", by="uid") == {ALICE: 1}
    assert (summary["total"]["lost"], summary["total"]["gpu_hours"]) == (1, 0)


def test_nobody_can_put_hours_on_anothers_account(machine):
    write_history(machine, line(uid=ALICE), user=BOB)
    assert column(report(machine)["users"], "gpu_hours", by="uid") == {BOB: 1}


def test_waiting_times(machine):
    write_history(machine, *(line(wait_ms=1000 * seconds) for seconds in range(1, 101)))
    total = report(machine)["total"]
    assert (total["mean_wait_ms"], total["longest_wait_ms"]) == (50_500, 100_000)
    assert [total["median_wait_ms"], total["p95_wait_ms"]] == approx([50_000, 95_000], rel=0.02)


def test_peak_memory_is_set_against_the_promise(machine):
    leases = (line(share=True, vram_bytes=4 * GIB, peak_bytes=gib * GIB) for gib in (1, 4, 6))
    write_history(machine, *leases)
    (label,) = report(machine)["labels"]
    assert (label["peak_bytes"], label["vram_bytes"], label["overruns"]) == (6 * GIB, 4 * GIB, 1)
    assert machine.run("report").stdout.split()[-5:] == ["6", "GiB", "4", "GiB", "1"]


def test_the_chart_shows_use_over_time(machine):
    write_history(machine, line(70, 40, gpus=list("abcde")), line(30, 30))
    steps = [step["gpus"] for step in report(machine, "--since", "60h")["timeline"]]
    assert steps == approx([5] * 30 + [1] * 30, abs=0.05)
    text = machine.run("report", "--since", "60h", env={"LC_ALL": "C.UTF-8"}).stdout
    rows = [row.partition("│") for row in text.splitlines() if "│" in row]
    assert [scale.strip() for scale, _, _ in rows] == ["5", "", "", "", "0"]
    assert [bars.rstrip() for _, _, bars in rows] == ["█" * 30] * 4 + ["█" * 60]


@pytest.mark.parametrize("columns", [70, 80])
def test_the_tables_fit_the_screen(machine, columns):
    write_history(machine, *(line(label=f"{i}" * 60, share=i % 2 == 0) for i in range(12)))
    text = machine.run("report", env={"COLUMNS": columns}).stdout
    assert max(map(len, text.splitlines())) <= columns
    assert "and 2 more" in text
    assert " more" not in machine.run("report", "--all").stdout


def test_labels_stay_text_in_csv(machine):
    labels = ["=cmd()", " @x", 'a,"b"', "x\x1b[2J\ny", "学習"]
    write_history(machine, *(line(9, 5 - i, label=label) for i, label in enumerate(labels)))
    rows = list(csv.DictReader(machine.run("report", "--csv").stdout.splitlines()))
    names = [row["name"] for row in rows if row["by"] == "label"]
    assert names == ["'=cmd()", "' @x", 'a,"b"', "x\\x1b[2J\\x0ay", "学習"]
    assert (rows[0]["by"], float(rows[0]["gpu_hours"]), rows[0]["peak_bytes"]) == ("total", 15, "")


def test_a_torn_last_line_loses_nothing_else(machine):
    write_history(machine, line(), line()[:100])
    machine.run("run", "true")
    result = machine.run("report")
    assert "\n2 leases\n" in result.stdout
    assert "1 torn or damaged line" in result.stderr


def test_a_file_saved_by_an_editor_reads_the_same(machine):
    extra = line(later={"field": [1.5, "}"]})
    write_history(machine, "\ufeff", line().replace("\n", "\r\n"), "\r\n", extra, line().strip())
    summary = report(machine)
    assert (summary["total"]["gpu_hours"], summary["damaged_lines"]) == (3, 0)


def test_damaged_lines_are_counted_and_cost_no_other(machine):
    damaged = [
        line(ended_ms=10**30),
        line(started_ms=-5),
        line(hours=-1),
        line(ended_ms=None),
        line(uid=2**32),
        line(peak_bytes=1.5),
        line(gpus=[]),
        line(gpus=["a"] * 65),
        line(outcome="other"),
        line(v=0),
        line(label="x" * 1_000_000),
        line().replace("train", "\udcff"),
        line().replace("}", "} x"),
        '{"v":1,"x":' + "[" * 10_000 + "\n",
        "\0\0\0\n",
    ]
    write_history(machine, *(bad + line() for bad in damaged))
    summary = report(machine)
    assert summary["total"]["leases"] == summary["damaged_lines"] == len(damaged)


def test_a_line_of_a_newer_format_is_reported(machine):
    write_history(machine, line(v=2), '{"v":3,"gpus":{"a":1}}\n', line())
    assert report(machine)["newer_lines"] == 2
    assert "2 lines of a newer format; upgrade" in machine.run("report").stderr


def test_what_is_no_plain_file_is_not_read(machine):
    (machine.work_dir / "secret").write_text(line(label="secret"))
    folder = write_history(machine, line()).parent
    os.mkfifo(folder / "history-1.jsonl")
    os.mkdir(folder / "history-2.jsonl")
    os.symlink(machine.work_dir / "secret", folder / "history-3.jsonl")
    os.link(machine.work_dir / "secret", folder / "history-4.jsonl")
    summary = report(machine)
    assert (column(summary["labels"], "leases"), summary["unreadable_files"]) == ({"train": 1}, 4)


def test_a_hole_of_a_terabyte_is_passed_over(machine):
    with write_history(machine, line()).open("r+") as file:
        file.seek(1 << 40)
        file.write("\n" + line())
    assert report(machine)["total"]["leases"] == 2


def test_countless_labels_keep_the_totals_and_the_largest_exact(machine):
    small = line(hours=0.001, label="NAME")
    lines = [small.replace("NAME", str(i)) for i in range(30_000)]
    write_history(machine, line(label="large"), *lines, line(label="large"))
    labels = report(machine)["labels"]
    assert len(labels) <= 8193
    assert (labels[0]["name"], labels[0]["gpu_hours"], labels[-1]["rest"]) == ("large", 2, True)
    assert sum(label["leases"] for label in labels) == 30_002
    assert sum(label["gpu_hours"] for label in labels) == approx(32)


@pytest.mark.machine("four", "fault nvmlInit 9")
def test_the_history_needs_no_driver(machine):
    machine.state_dir.mkdir()
    (machine.state_dir / "history-1.jsonl").write_text(line())
    assert report(machine)["total"]["gpu_hours"] == 1
    assert "left out the leases that still run" in machine.run("report").stderr


@pytest.mark.parametrize("options", [["--since", "7"], ["--since", "0"], ["--json", "--csv"]])
def test_bad_options_are_refused(machine, options):
    result = machine.run("report", *options)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (125, "", 1)


@pytest.mark.parametrize("holder", ["gpulease run -- sleep 100", "client use pause"])
def test_a_killed_holders_time_is_counted_up_to_its_last_sign_of_life(machine, holder):
    process = machine.spawn(*holder.split(), stdin=subprocess.PIPE, user=ALICE)
    (record,) = until(lambda: list(machine.state_dir.glob("v*/held/*")))
    began_s = record.stat().st_mtime
    until(lambda: record.stat().st_mtime > began_s + 1)
    process.signal_group(signal.SIGKILL)
    until(lambda: not machine.status()["leases"])
    last_seen_ms = record.stat().st_mtime * 1000
    (user,) = report(machine, user=BOB)["users"]
    assert user["uid"] == ALICE and user["gpu_hours"] * HOUR_MS > 950
    (lost,) = machine.history()
    assert (lost["outcome"], lost["ended_ms"]) == ("lost", None)
    assert lost["last_seen_ms"] == approx(last_seen_ms, abs=2)
