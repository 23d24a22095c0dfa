"""The released version keeps no index of the queue, and its waiters still get their turns."""

import pytest
from rig import ALICE, BOB
from test_queue import order_of_starts
from test_released import job, released, versions  # noqa: F401


@pytest.mark.machine("one")
def test_many_differing_waiters_of_both_keep_their_order(machine, versions):  # noqa: F811
    holder = machine.job(user=ALICE)
    holder.wait_started()
    priorities = [number * 7 % 12 for number in range(12)]
    jobs = []
    for user in (ALICE, BOB):
        for at, priority in enumerate(priorities):
            jobs.append(job(machine, versions[at % 3 % 2], "--priority", priority, user=user))
            jobs[-1].wait_queued()
    ranked = sorted(range(12), key=lambda at: -priorities[at])
    assert order_of_starts(machine, holder, jobs) == [n for at in ranked for n in (12 + at, at)]
