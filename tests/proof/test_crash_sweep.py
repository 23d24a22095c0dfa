"""For every N: kill, stop, or fail the Nth system call of each of a victim's processes."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import parking_trial
import pytest
import trial
from effort import SEED, sized
from trial import HARMS, Blow

pytestmark = [pytest.mark.machine("one"), pytest.mark.unsanitized]

STORIES = [trial.first_user, trial.waiter, trial.heir, trial.refused]
PLAYS = [(story, interface) for story in STORIES for interface in ("command", "library")]
PLAYS += [(trial.leftover, "command"), (trial.waiter, "late")]


def sweep(machine, story, interface, harms, most):
    def aim(harm):
        counts = trial.play(machine, story, interface, Blow(harm)).lines("calls: ")
        return [Blow(harm, task, n + 1) for task, c in enumerate(counts) for n in range(int(c))]

    def strike(blow):
        try:
            return blow.harm if trial.play(machine, story, interface, blow).lines("struck") else ""
        except AssertionError as fault:
            faults.append(str(fault))
            return blow.harm

    faults = []
    with ThreadPoolExecutor(12) as pool:
        blows = [blow for aimed in pool.map(aim, harms) for blow in aimed]
        blows = random.Random(SEED).sample(blows, min(most, len(blows)))
        struck = Counter(filter(None, pool.map(strike, blows)))
    print(f"\n{story.__name__}, {interface}: {struck.total()} of {len(blows)} struck", dict(struck))
    assert not faults, f"{len(faults)} faults:\n" + "\n".join(faults[:30])
    # A run may make fewer calls than the one that counted them.
    assert struck.total() > len(blows) / 2


@pytest.mark.parametrize(("story", "interface"), PLAYS)
def test_no_blow_books_a_gpu_twice_or_loses_it(machine, story, interface):
    sweep(machine, story, interface, HARMS, sized(30, 10**6))


@pytest.mark.parametrize("interface", ["command", "use"])
@pytest.mark.parametrize("story", [parking_trial.preempted, parking_trial.idle, parking_trial.told])
def test_no_blow_strands_a_parked_job_or_books_its_gpu_twice(machine, story, interface):
    sweep(machine, story, interface, ["kill", "stop"], sized(24, 10**6))


@pytest.mark.parametrize("interface", ["command", "library"])
def test_a_wipe_at_any_moment_books_no_gpu_twice(machine, interface):
    sweep(machine, trial.wiped, interface, ["stop"], sized(30, 10**6))


def test_a_hard_link_that_is_removed_at_any_moment_is_not_written_through(machine):
    sweep(machine, trial.baited, "library", ["stop"], 10**6)
