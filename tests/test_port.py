"""GPULEASE_PORT and @PORT@."""

import socket

import pytest
from rig import ALICE, BOB, until
from rig.detached import submit
from rig.python import Script

SAY_PORT = ["sh", "-c", 'echo "$GPULEASE_PORT" @PORT@']


def port_of(machine, job):
    return int(until(lambda: machine.run("logs", job).stdout, "its port"))


@pytest.mark.parametrize("words", [["run"], ["run", "--late"], ["each", "-n", 4]])
def test_every_process_of_a_job_is_given_the_same_free_port(machine, words):
    result = machine.run(*words, "--", *SAY_PORT)
    (port,) = {word for word in result.stdout.split() if word.isdigit() and len(word) == 5}
    assert result.stdout.count(f"{port} {port}\n") == (4 if "each" in words else 1)
    with socket.socket() as server:
        server.bind(("127.0.0.1", int(port)))


def test_the_ranks_of_a_job_share_one_port(machine):
    place = {"OMPI_COMM_WORLD_LOCAL_SIZE": 3, "OMPI_COMM_WORLD_SIZE": 3}
    ranks = [
        machine.start(
            *["rank", "--job", "ports", "--", *SAY_PORT],
            env=place | {"OMPI_COMM_WORLD_LOCAL_RANK": n, "OMPI_COMM_WORLD_RANK": n},
        )
        for n in range(3)
    ]
    assert [rank.wait() for rank in ranks] == [0] * 3
    (port,) = {word for rank in ranks for word in rank.stdout.split()}
    assert int(port) >= 10000


def test_a_late_job_keeps_its_port_when_it_gets_its_lease(machine):
    code = (
        "before = os.environ['GPULEASE_PORT']; cuda(); print(before, os.environ['GPULEASE_PORT'])"
    )
    before, after = Script(machine, code, "gpulease", "run", "--late", "--").finish()
    assert before == after


def test_use_gives_a_port_and_a_worker_that_repeats_it_has_the_same(machine):
    code = "import gpulease, os; gpulease.use(); print(os.environ['GPULEASE_PORT'], flush=True)"
    own, workers = Script(
        machine, f"{code}\nsubprocess.run([sys.executable, '-c', {code!r}])"
    ).finish()
    assert own == workers


def test_a_port_that_is_in_use_is_passed_over(machine):
    # A job that is queued again has the same id, and so would get the same port.
    job = submit(machine, "sh", "-c", "echo $GPULEASE_PORT")
    machine.run("wait", job)
    with socket.socket() as server:
        server.bind(("127.0.0.1", port_of(machine, job)))
        machine.run("requeue", job)
        machine.run("wait", job)
    first, second = machine.run("logs", job).stdout.splitlines()[::2]
    assert first != second and second.isdigit()


def test_no_two_live_leases_have_one_port(machine):
    # Of 400 ports that were only chosen at random, two would be the same 98 times in 100.
    script = "echo @PORT@ >> ports; exec sleep 600"
    (machine.work_dir / "ports").touch()
    (machine.work_dir / "ports").chmod(0o666)
    for n in range(400):
        late = ["--late"] * (n % 8 == 0)
        submit(machine, "--share", *late, "sh", "-c", script, user=[ALICE, BOB][n % 2])
    ports = machine.work_dir / "ports"
    until(lambda: len(ports.read_text().split()) == 400, "every job's port")
    assert len(set(ports.read_text().split())) == 400
