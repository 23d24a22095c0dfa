"""What the users of a storm run."""

from __future__ import annotations

import random
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from effort import as_user

USERS = range(61001, 61006)
GPUS = 8
WHOLE = [[], [], [], ["--gpus=2"], ["--gpus=1-3"], ["--on=0-1"], ["--priority=1"], ["--wait=0.1"]]
SHARES = [["--vram=30G"], ["--vram=50G"], ["--vram=20%", "--gpus=2"], ["--share", "--per-gpu=3"]]
RARE = [["--gpus=5"], ["--gpus=all"]]
PATIENT = [[], [], ["--gpus=2"], ["--vram=30G"], [f"--on={GPUS - 1}"]]
ACCEPTED = "accepted-both"


def _request(dice: random.Random) -> list[str]:
    return dice.choice(dice.choices([WHOLE, SHARES, RARE], [60, 38, 2])[0])


def _job(dice: random.Random, name: str, request: list[str]) -> list[str]:
    job = ["simjob", f"--name={name}", f"--seconds={dice.choice([0, 0, 0.002, 0.02])}"]
    return job + ["--share"] * ("--share" in request) + ["--no-context"] * dice.randrange(2)


def _run(dice: random.Random, name: str, request: list[str]) -> list[str]:
    return ["gpulease", "run", "-q", *request, *_job(dice, name, request)]


def _together(commands: list[list[str]]) -> list[str]:
    """Fails if any of them does."""
    starts = "".join(f'{shlex.join(command)} & all="$all $!"; ' for command in commands)
    return ["sh", "-c", starts + "s=0; for pid in $all; do wait $pid || s=$?; done; exit $s"]


def command(dice: random.Random, user: int) -> list[str]:
    return as_user(user, _run(dice, "command", _request(dice)))


def late(dice: random.Random, user: int) -> list[str]:
    return as_user(user, _run(dice, "late", ["--late", *_request(dice)]))


def _parkable(dice: random.Random, name: str, options: list[str]) -> list[str]:
    """Options and a job that stays long enough to be parked."""
    request = [*options, *dice.choice([[], [], ["--vram=50G"]])]
    return [*request, "simjob", f"--name={name}", f"--seconds={dice.choice([0.3, 0.6])}"]


def preemptible(dice: random.Random, user: int) -> list[str]:
    launcher = dice.choice([["gpulease", "run"], ["gpulease", "run"], ["proof_parent", "stay"]])
    return as_user(user, [*launcher, *_parkable(dice, "preemptible", ["--preemptible"])])


def idle(dice: random.Random, user: int) -> list[str]:
    return as_user(user, ["gpulease", "run", *_parkable(dice, "idle", ["--idle=0.05s"])])


def told(dice: random.Random, user: int) -> list[str]:
    """A job that has itself parked, which may be refused, and resumed."""
    script = '"$@" & gpulease park $GPULEASE_ID; gpulease resume $GPULEASE_ID; wait $!'
    job = ["simjob", "--name=told", "--no-context", "--seconds=0.3"]
    return as_user(user, ["gpulease", "run", "-q", "sh", "-c", script, "sh", *job])


def child_of_use(dice: random.Random, user: int) -> list[str]:
    request = _request(dice)
    parent = ["proof_parent", dice.choice(["stay", "leave"]), *request]
    return as_user(user, [*parent, *_job(dice, "child", request)])


def nested(dice: random.Random, user: int) -> list[str]:
    inner = [_run(dice, "nested", dice.choice([[], [], ["--vram=50G"]])) for _ in range(4)]
    return as_user(user, ["gpulease", "run", "-q", "--gpus=2", *_together(inner)])


def ranks(dice: random.Random, user: int) -> list[str]:
    """Two ranks, with the variables that Open MPI would give them."""
    job = [f"PMIX_NAMESPACE=storm-{dice.getrandbits(64)}"]
    job += ["OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_LOCAL_SIZE=2"]
    rank = ["gpulease", "rank", "-q", "--arrival=3s", *_job(dice, "rank", [])]
    places = [[f"OMPI_COMM_WORLD_RANK={i}", f"OMPI_COMM_WORLD_LOCAL_RANK={i}"] for i in range(2)]
    return as_user(user, _together([["env", *job, *place, *rank] for place in places]))


def submitted(dice: random.Random, user: int) -> list[str]:
    """Two detached jobs, one after the other. It says when both have been accepted."""
    first, second = (
        shlex.join([*request, *_job(dice, "submitted", request)])
        for request in (dice.choice(PATIENT), dice.choice(PATIENT))
    )
    script = f"a=$(gpulease submit {first}) && b=$(gpulease submit --after $a {second}) && "
    script += f"echo {ACCEPTED} >&2 && "
    script += "{ gpulease wait $a $b || { gpulease logs $a $b >&2; exit 1; }; }"
    return as_user(user, ["sh", "-c", f"export XDG_STATE_HOME=$STORM_HOMES/{user}; {script}"])


def crowd(dice: random.Random, user: int) -> list[str]:
    """A sweep, whose waiters all differ."""
    requests = [[f"--priority={i}", f"--vram={45 + i}G"] for i in range(20)]
    return as_user(user, _together([_run(dice, "command", request) for request in requests]))


def c_library(dice: random.Random, user: int) -> list[str]:
    return as_user(user, ["proof_tenant", "25", str(dice.choice([0, 200, 2000])), *_request(dice)])


def python(dice: random.Random, user: int) -> list[str]:
    script = Path(__file__).with_name("python_tenant.py")
    return [sys.executable, "-S", str(script), str(user), "50", "200", *_request(dice)]


def onlooker(dice: random.Random, user: int) -> list[str]:
    return as_user(user, ["gpulease", "status", "--json"])


WEIGHTS: dict[Callable[[random.Random, int], list[str]], int] = {
    command: 45,
    late: 10,
    preemptible: 6,
    idle: 4,
    told: 3,
    child_of_use: 10,
    nested: 8,
    ranks: 8,
    submitted: 12,
    crowd: 2,
    c_library: 19,
    python: 4,
    onlooker: 6,
}


def choose(dice: random.Random) -> tuple[list[str], bool]:
    """A command, and whether it has PID and mount namespaces of its own."""
    (kind,) = dice.choices(list(WEIGHTS), list(WEIGHTS.values()))
    words = kind(dice, dice.choice(USERS))
    if dice.random() < 0.15:
        # The shell is the namespace's init, whose end would kill the rest.
        init = ["sh", "-c", '"$@"; exit $?', "init"]
        return ["unshare", "--pid", "--fork", "--mount-proc", *init, *words], True
    return words, False
