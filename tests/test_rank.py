"""`gpulease rank` and gpulease_use_rank, with the ranks started one by one."""

import json
import signal
import socket
import subprocess
import sys

import pytest
from rig import BOB, GIB, until
from rig.fan_out import (
    PRINT_CPUS,
    RANK,
    is_idle,
    let_go,
    require,
    seen,
    statuses,
    staying,
    two_cpus,
    wait_hosting,
    worker,
)


def place(rank, size, job="job"):
    return {
        "OMPI_COMM_WORLD_LOCAL_RANK": rank,
        "OMPI_COMM_WORLD_LOCAL_SIZE": size,
        "PMIX_NAMESPACE": job,
    }


def launch(machine, size, *command, job="job", **options):
    """Starts the ranks as Open MPI would, but with nobody to end the rest when one ends."""
    return [machine.spawn(*command, env=place(rank, size, job), **options) for rank in range(size)]


def lines(ranks):
    assert statuses(ranks) == [0] * len(ranks), ranks
    return [rank.stdout.strip() for rank in ranks]


# Dealing

VISIBLE = ("sh", "-c", "echo $CUDA_VISIBLE_DEVICES")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ["0", "1", "2"]),
        ("-n 2", ["0", "1", "0", "1", "0"]),
        ("-n 4", ["0,1", "2,3"]),
        ("-n all", ["0", "1", "2", "3", "0"]),
        ("-n 4 --gpus-per-rank 2", ["0,1", "2,3", "0,1"]),
        ("-n 4 --gpus-per-rank 1 --on 2,3", ["2", "3"]),
    ],
)
def test_sets_are_assigned_round_robin(machine, options, expected):
    assert lines(launch(machine, len(expected), *RANK, *options.split(), *VISIBLE)) == expected


def test_many_ranks_share_evenly_and_too_many_are_refused(machine):
    printed = lines(launch(machine, 64, *RANK, "-n", "all", *VISIBLE))
    assert printed == list("0123") * 16
    assert "limit of 256" in machine.run("rank", "true", env=place(0, 257)).stderr


@pytest.mark.machine("dgx1")
def test_each_set_is_well_connected(machine):
    ranks = launch(machine, 2, *RANK, "--gpus-per-rank", "2", "--on", "0,1,3,5", *VISIBLE)
    assert lines(ranks) == ["0,3", "1,5"]


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (5, "", "5 ranks on this machine need 5 GPUs, but the job may use only 4"),
        (2, "-n 3 --gpus-per-rank 2", "a multiple of --gpus-per-rank"),
        (2, "--gpus-per-rank 5", "may use only 4"),
        (2, "--gpus-per-rank 0", "--gpus-per-rank"),
        (2, "--arrival 0", "--arrival"),
        (2, "--late", "--late"),
    ],
)
def test_every_rank_hears_why_a_request_is_refused(machine, size, options, message):
    ranks = launch(machine, size, *RANK, *options.split(), "echo", "ran")
    assert statuses(ranks) == [125] * size
    assert all(message in rank.stderr and not rank.stdout for rank in ranks)


@pytest.mark.machine("one", "gpu 0 mode exclusive")
def test_ranks_cannot_share_an_exclusive_gpu(machine):
    ranks = launch(machine, 2, *RANK, "-n", "1", "true")
    assert statuses(ranks) == [125, 125] and "exclusive-process" in ranks[1].stderr


@pytest.mark.machine("one")
@pytest.mark.parametrize("first", [0, 1])
def test_a_gpu_that_ranks_share_stays_closed_until_the_last_ends(machine, first):
    ranks = launch(machine, 2, *RANK, "-n", "1", *staying("r", "--share"))
    seen(machine, 2)
    let_go(machine, f"r{first}")
    assert ranks[first].wait() == 0
    assert machine.run("run", "--share", "--wait", "0", "true").returncode == 75
    let_go(machine, "r")
    assert statuses(ranks) == [0, 0] and is_idle(machine)


@pytest.mark.machine("one")
def test_ranks_on_one_gpu_divide_its_promise(machine):
    launch(machine, 3, *RANK, "-n", "1", "--vram", "60G", *staying("r", "--memory", "19G"))
    seen(machine, 3)
    assert [lease["vram_bytes"] for lease in machine.status()["leases"]] == [20 * GIB] * 3
    assert machine.run("run", "--vram", "30G", "--wait", "0", "true").returncode == 75
    assert machine.run("run", "--vram", "10G", "--wait", "0", "true").returncode == 0


@pytest.mark.parametrize("options", ["-n 1 --vram 30G", "--show-all --vram 15G"])
def test_mps_holds_each_rank_to_its_part(machine, options):
    command = ("simjob", "--ordinal", "@ORDINAL@", "--memory", "@RANK@9G")
    ranks = launch(machine, 2, *RANK, "--mps", *options.split(), *command)
    assert statuses(ranks) == [0, 1], ranks


def test_show_all_keeps_the_whole_set_while_any_rank_can_see_it(machine):
    script = "echo $CUDA_VISIBLE_DEVICES $GPULEASE_ORDINALS @ORDINAL@; [ @RANK@ = 0 ] || sleep 600"
    ranks = launch(machine, 2, *RANK, "--show-all", "--gpus-per-rank", "2", "sh", "-c", script)
    assert lines(ranks[:1]) == ["0,1,2,3 0,1 0"]
    assert until(lambda: ranks[1].stdout) == "0,1,2,3 2,3 2\n"
    assert machine.run("run", "--wait", "0", "true").returncode == 75


@pytest.mark.parametrize(
    ("given", "expected"),
    [(["0,1", "2,3"], ["0,1", "2,3"]), (["3", "1,2", "3", "1,2"], ["3", "1", "3", "2"])],
)
def test_gpus_that_the_launcher_divided_are_not_divided_again(machine, given, expected):
    ranks = [
        machine.spawn(*RANK, *VISIBLE, env=place(rank, len(given)) | {"CUDA_VISIBLE_DEVICES": gpus})
        for rank, gpus in enumerate(given)
    ]
    assert lines(ranks) == expected


def test_ranks_that_each_call_another_gpu_0_keep_their_own(machine):
    require(machine.execute("unshare", "-rm", "true").returncode == 0, "a mount namespace")
    for rank, gpu in enumerate("21"):
        env = place(rank, 2) | {"SIM_GPUS": gpu, "CUDA_VISIBLE_DEVICES": "0"}
        machine.spawn("unshare", "-rm", *RANK, *worker("r"), env=env)
    assert seen(machine, 2) == {"r0": [2], "r1": [1]}


def test_a_gpu_lost_while_ranks_arrive_is_named_as_the_cause(machine):
    first = machine.spawn(*RANK, "true", env=place(0, 2))
    wait_hosting(first)
    machine.set("gpu 3 lost 999")
    machine.forget_readings()
    ranks = [first, machine.spawn(*RANK, "true", env=place(1, 2))]
    assert statuses(ranks) == [125] * 2 and all("nvidia-smi" in rank.stderr for rank in ranks)


def test_ranks_whose_gpus_overlap_in_part_are_refused(machine):
    ranks = [
        machine.spawn(*RANK, "true", env=place(rank, 3) | {"CUDA_VISIBLE_DEVICES": gpus})
        for rank, gpus in enumerate(["3", "0,1", "1,2"])
    ]
    assert statuses(ranks) == [125] * 3 and all("in part" in rank.stderr for rank in ranks)


def test_ranks_inside_a_lease_keep_to_it(machine):
    script = 'for r in 0 1; do OMPI_COMM_WORLD_LOCAL_RANK=$r gpulease rank "$@" & done; wait'
    command = ("sh", "-c", script, "sh", *staying("r"))
    machine.start("run", "--on", "2,3", "-n", "2", "--label", "outer", *command, env=place(0, 2))
    assert seen(machine, 2) == {"r0": [2], "r1": [3]}
    leases = machine.status()["leases"]
    (outer,) = (lease["id"] for lease in leases if lease["label"] == "outer")
    assert [lease["parent"] for lease in leases if lease["id"] != outer] == [outer, outer]


# CPUs


@pytest.fixture
def cpus(machine):
    """Two CPUs, the first near GPUs 2 and 3 and the second near 0 and 1."""
    first, second = two_cpus()
    machine.set(f"gpu 0-1 cpus {second}", f"gpu 2-3 cpus {first}")
    return first, second


@pytest.mark.parametrize("command", [(*RANK, "--on", "1,2"), ("rank_client", "on=1,2", "--")])
def test_ranks_are_bound_near_their_gpus(machine, cpus, command):
    printed = [text.splitlines()[-1] for text in lines(launch(machine, 2, *command, *PRINT_CPUS))]
    assert printed == [f"0 {cpus[1]}", f"1 {cpus[0]}"]


def test_no_bind_leaves_ranks_where_they_are(machine, cpus):
    free = machine.execute(*PRINT_CPUS).stdout.strip()
    assert lines(launch(machine, 2, *RANK, "--no-bind", *PRINT_CPUS)) == [f"0 {free}", f"1 {free}"]


def launch_bound(machine, cpus, *options):
    return [
        machine.spawn("taskset", "-c", cpu, *RANK, *options, *VISIBLE, env=place(rank, len(cpus)))
        for rank, cpu in enumerate(cpus)
    ]


def test_bound_ranks_get_the_gpus_near_them(machine, cpus):
    assert lines(launch_bound(machine, cpus)) == ["2", "0"]
    assert lines(launch_bound(machine, cpus[:1] * 2)) == ["2", "3"]
    assert lines(launch_bound(machine, cpus, "--gpus-per-rank", "2")) == ["2,3", "0,1"]
    assert lines(launch_bound(machine, cpus, "--no-bind")) == ["0", "1"]


def test_bound_ranks_do_not_wait_for_near_gpus(machine, cpus):
    machine.job("-n", "2", "--on", "2,3").wait_started()
    assert lines(launch_bound(machine, cpus[:1] * 2)) == ["0", "1"]


# Life and death


def test_status_and_history_show_each_rank(machine):
    ranks = launch(machine, 2, *RANK, "--label", "solver", *staying("r"))
    seen(machine, 2)
    leases = sorted(machine.status()["leases"], key=lambda lease: lease["note"])
    assert [lease["note"][:11] for lease in leases] == ["rank 0 of 2", "rank 1 of 2"]
    assert {(lease["label"], lease["parent"], lease["share"]) for lease in leases} == {
        ("solver", None, False)
    }
    let_go(machine, "r")
    assert statuses(ranks) == [0, 0]
    (history,) = machine.state_dir.glob("history-*")
    logged = [json.loads(line)["id"] for line in history.read_text().splitlines()]
    assert sorted(logged) == sorted(lease["id"] for lease in leases)


def test_a_rank_that_never_arrives_is_named(machine):
    result = machine.run("rank", "--arrival", "0.1s", "true", env=place(1, 3))
    assert result.returncode == 125
    assert "ranks 0, 2 of the 3 on this machine did not arrive" in result.stderr


def queue_ranks(machine, *options):
    """Three ranks that wait behind a holder. Rank 0 is their host."""
    holder = machine.job("-n", "2")
    holder.wait_started()
    ranks = []
    for rank in range(3):
        ranks.append(machine.start("rank", *options, *worker("r"), env=place(rank, 3)))
        if rank == 0:
            wait_hosting(ranks[0])
    return holder, ranks


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("victim", [0, 2])
def test_a_rank_that_dies_in_the_queue_ends_the_wait_for_all(machine, victim, number):
    _, ranks = queue_ranks(machine)
    until(lambda: machine.status()["queue"])
    ranks[victim].signal_group(number)
    assert statuses(ranks) == [-number if rank == victim else 125 for rank in range(3)]
    assert machine.status()["queue"] == []


def test_wait_runs_out_for_all(machine):
    assert statuses(queue_ranks(machine, "--wait", "0.1")[1]) == [75] * 3


def test_cancelling_the_request_ends_all(machine):
    _, ranks = queue_ranks(machine)
    (waiter,) = until(lambda: machine.status()["queue"])
    assert machine.run("cancel", waiter["id"]).returncode == 0
    assert statuses(ranks) == [125] * 3 and all("cancelled" in rank.stderr for rank in ranks)


def test_a_stopped_rank_does_not_keep_the_gpus(machine):
    holder, ranks = queue_ranks(machine, "--arrival", "5s")
    until(lambda: machine.status()["queue"])
    ranks[2].signal_group(signal.SIGSTOP)
    holder.finish()
    assert statuses(ranks[:2]) == [125, 125] and "rank 2" in ranks[1].stderr
    assert is_idle(machine) and len(machine.starts()) == 1


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_rank_frees_its_own_gpus_and_no_others(machine, victim):
    ranks = launch(machine, 2, *RANK, "--gpus-per-rank", "2", *staying("r"))
    before = seen(machine, 2)
    ranks[victim].signal_group(signal.SIGKILL)
    assert machine.job("-n", "2").wait_started() == before[f"r{victim}"]
    assert machine.run("run", "--wait", "0", "true").returncode == 75


def test_time_runs_out_for_every_rank(machine):
    assert statuses(launch(machine, 2, *RANK, "--time", "0.1s", "sleep", "600")) == [124, 124]


def test_ranks_that_ask_for_different_things_are_refused(machine):
    ranks = [machine.start("rank", "-n", rank + 1, "true", env=place(rank, 2)) for rank in (0, 1)]
    assert statuses(ranks) == [125, 125] and all("same options" in rank.stderr for rank in ranks)


def test_one_rank_twice_is_refused(machine):
    ranks = [machine.start("rank", "true", env=place(0, 2)) for _ in range(2)]
    assert statuses(ranks) == [125, 125] and all("--job" in rank.stderr for rank in ranks)


# Finding each other


def test_the_command_needs_a_launcher_and_a_batch_script_is_none(machine):
    result = machine.run("rank", "true", env={"SLURM_LOCALID": 0, "SLURM_JOB_ID": 7})
    assert result.returncode == 125 and "no launcher" in result.stderr


def test_local_ranks_says_what_flux_does_not(machine):
    flux = {"FLUX_JOB_ID": "f1", "FLUX_JOB_SIZE": 4, "FLUX_JOB_NNODES": 2}
    assert (
        "--local-ranks" in machine.run("rank", "true", env=flux | {"FLUX_TASK_LOCAL_ID": 0}).stderr
    )
    command = (*RANK, "--local-ranks", "2", *VISIBLE)
    ranks = [machine.spawn(*command, env=flux | {"FLUX_TASK_LOCAL_ID": rank}) for rank in (0, 1)]
    assert lines(ranks) == ["0", "1"]


def launch_nameless(machine, *command):
    env = {"MV2_COMM_WORLD_LOCAL_SIZE": 2}
    return [
        machine.spawn(*command, env=env | {"MV2_COMM_WORLD_LOCAL_RANK": rank}) for rank in (0, 1)
    ]


def test_ranks_of_a_nameless_job_meet_by_their_launcher(machine):
    wrapper = ("sh", "-c", '"$@"; exit', "sh")
    assert lines(launch_nameless(machine, *wrapper, *RANK, *VISIBLE)) == ["0", "1"]


def test_a_nameless_job_in_pid_namespaces_needs_a_name(machine):
    container = ("unshare", "-rpf", "--mount-proc")
    require(machine.execute(*container, "true").returncode == 0, "a PID namespace")
    ranks = launch_nameless(machine, *container, *RANK, "true")
    assert statuses(ranks) == [125, 125] and "--job" in ranks[0].stderr
    assert lines(launch_nameless(machine, *container, *RANK, "--job", "a", *VISIBLE)) == ["0", "1"]


def start_as(user, machine, script, name):
    """Runs a script on the socket `s` as another user, until it says that it is ready."""
    prologue = f"""import os, socket, time
os.setuid({user}); s = socket.socket(socket.AF_UNIX, {int(socket.SOCK_SEQPACKET)}); name = {name!r}"""
    code = f"{prologue}\n{script}\nprint('ready', flush=True); time.sleep(600)"
    process = machine.spawn(sys.executable, "-Sc", code, user=0, stderr=subprocess.STDOUT)
    assert until(lambda: process.stdout).startswith("ready")


def test_another_user_can_be_neither_guest_nor_host(machine):
    host = machine.start("rank", *VISIBLE, env=place(0, 2))
    name = wait_hosting(host)
    start_as(BOB, machine, "s.connect(name); assert s.recv(9) == b''", name)
    assert lines([host, machine.start("rank", *VISIBLE, env=place(1, 2))]) == ["0", "1"]
    start_as(BOB, machine, "s.bind(name); s.listen()", name)
    result = machine.run("rank", "true", env=place(0, 2))
    assert result.returncode == 125 and "another user" in result.stderr


# The C call


def test_the_call_can_show_all(machine):
    ranks = launch(machine, 2, "rank_client", "gpus_per_rank=2", "show_all=1", "--", *VISIBLE)
    assert lines(ranks) == ["rank 0 of 2: 0 1\n0,1,2,3", "rank 1 of 2: 2 3\n0,1,2,3"]


def test_the_call_waits_as_one_request(machine):
    holder = machine.job("-n", "3")
    holder.wait_started()
    ranks = launch(machine, 2, "rank_client")
    assert [waiter["needs"] for waiter in until(lambda: machine.status()["queue"])] == [2]
    holder.finish()
    assert lines(ranks) == ["rank 0 of 2: 0", "rank 1 of 2: 0"]


def test_with_no_launcher_the_caller_is_the_only_rank(machine):
    assert machine.execute("rank_client").stdout == "rank 0 of 1: 0\n"


@pytest.mark.parametrize(
    ("option", "code"), [("cuda=1", -8), ("arrival_ms=50", -10), ("gpus_per_rank=-1", -1)]
)
def test_the_call_fails_with_a_code(machine, option, code):
    assert machine.execute("rank_client", option, env=place(0, 2)).stderr.startswith(
        f"error {code}:"
    )
