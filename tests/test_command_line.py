"""What a slip on the command line is told."""

import pytest
from rig import until


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("run --gpu 2 true", "--on which"),
        ("run --gpu=2 true", "--on which"),
        ("run --lab x true", "--lab is not an option"),
        ("status --js", "--js is not an option"),
        ("status --json=1", "takes no value"),
        ("-n 2 python x.py", "gpulease run"),
        ("--vram=1G python x.py", "gpulease run"),
        ("-- python x.py", "gpulease run"),
        ("python x.py", "put `run` before it"),
        ("stauts", "gpulease status"),
        ("log", "gpulease logs"),
        ("help cancle", "gpulease cancel"),
        ("ls", "gpulease status"),
        ("kill", "gpulease cancel"),
        ("each --in u true", "not an id"),
    ],
)
def test_a_slip_gets_advice(machine, line, advice):
    result = machine.run(*line.split())
    assert (result.returncode, result.stdout) == (125, "") and advice in result.stderr


def test_help_takes_a_command(machine):
    assert machine.run("help", "run").stdout == machine.run("run", "--help").stdout != ""


@pytest.mark.machine("one")
@pytest.mark.parametrize("command", ["run", "submit"])
def test_a_missing_program_is_pointed_out_before_the_wait(machine, command):
    machine.job().wait_started()
    waiter = machine.start(command, "pyhton")
    until(lambda: "pyhton: command not found" in waiter.stderr)
