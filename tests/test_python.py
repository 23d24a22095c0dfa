"""The Python package."""

import json
import shutil
import signal

import pytest
from rig import GIB, until
from rig.build import TESTS
from rig.python import PYTHON, Script

one_gpu = pytest.mark.machine("one")


def start(machine, code, **options):
    indent = code[1 : len(code) - len(code.lstrip())] if code.startswith("\n") else ""
    return Script(machine, f"{indent}import gpulease\n{code}", **options)


def output(machine, code, **options):
    return start(machine, code, **options).finish()


def busy(machine):
    job = machine.job()
    job.wait_started()
    return job


def test_use_restricts_the_process_and_its_children(machine):
    code = """
        lease = gpulease.use(on=2, vram="10G")
        print(lease.ordinal, *lease.indices, *lease.vram_bytes, *cuda())
        print(os.environ["GPULEASE_ID"] == lease.id, os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"])
        subprocess.run(["simjob"], env=dict(os.environ), check=True)
    """
    uuid = machine.uuids[2]
    assert output(machine, code) == ["0", "2", str(10 * GIB), uuid, "True", "false", uuid]


def test_use_again_gives_the_same_lease(machine):
    script = start(
        machine,
        """
        first = gpulease.use(vram="10G")
        cuda()
        first.release()
        print(gpulease.use(vram="10G") is first, first.held, len(gpulease.status()["leases"]))
        """,
    )
    assert script.finish() == ["True", "True", "1"]
    (warning,) = script.process.stderr.splitlines()
    assert "lasts until the process ends" in warning


def test_use_again_with_other_options_warns(machine):
    script = start(machine, "gpulease.use(); print(len(gpulease.use(gpus=2).uuids))")
    assert script.finish() == ["1"]
    assert "restart it" in script.process.stderr


@pytest.mark.machine("mixed")
def test_acquire_gives_this_process_its_ordinal_and_leaves_the_environment(machine):
    code = """
        before = dict(os.environ)
        for index in range(len(gpulease.devices())):
            with gpulease.acquire(on=index) as lease:
                assert cuda()[lease.ordinal] == lease.uuids[0]
                assert gpulease.find_ordinal(index) == lease.ordinal
            print(*lease.uuids)
        assert dict(os.environ) == before and not lease.held and not gpulease.status()["leases"]
    """
    assert output(machine, code) == machine.uuids


def test_options_take_python_values(machine):
    code = """
        from datetime import timedelta
        lease = gpulease.acquire(gpus="1-4", on=[1, 3], share=True, min_cc=8.0, wait=0.5,
                                 time=timedelta(hours=1), label="naïve", model=None, uuid=False)
        print(*lease.indices, gpulease.status()["leases"][0]["label"])
    """
    assert output(machine, code) == ["1", "3", "naïve"]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("gpulease.acquire(vram=10)", "InvalidRequest", "10G"),
        ("gpulease.use(memory='1G')", "InvalidRequest", "unknown option 'memory'"),
        ("gpulease.use(memory='1G')", "InvalidRequest", "min_total_vram"),
        ("gpulease.acquire(gpus=[0, 1])", "InvalidRequest", "gpus=2, on=[0, 1]"),
        ("gpulease.acquire(vram=900 * 2**30)", "Impossible", "900 GiB"),
        ("gpulease.acquire(gpus=4); gpulease.acquire(wait=False)", "Timeout", "no GPU now"),
        ("gpulease.use(label='a\\0b')", "InvalidRequest", "NUL"),
        ("gpulease.acquire(gpus=5)", "Impossible", "this machine has 4"),
        ("gpulease.acquire(gpus=4); gpulease.acquire(wait=0)", "Timeout", "no GPU now"),
        ("gpulease.acquire(gpus=4); gpulease.acquire()", "Deadlock", "holds itself"),
        ("cuda(); gpulease.use()", "TooLate", "CUDA has started"),
        ("os.environ['GPULEASE_DIR'] = '/proc/no'; gpulease.use()", "StateError", "/proc/no"),
        ("l = gpulease.acquire(); l.release(); l.release(); l.__enter__()", "Error", "released"),
    ],
)
def test_a_failure_raises_its_own_exception(machine, call, error, words):
    script = start(machine, call)
    script.finish(1)
    last_line = script.process.stderr.splitlines()[-1]
    assert last_line.startswith(f"gpulease.{error}: ")
    assert words in last_line


@pytest.mark.machine("one", "fault nvmlInit 18")
def test_a_broken_driver_raises(machine):
    script = start(machine, "gpulease.devices()")
    script.finish(1)
    assert "DriverError" in script.process.stderr


@one_gpu
def test_a_wait_says_why_and_lets_other_threads_run(machine):
    holder = busy(machine)
    script = start(
        machine,
        """
        import threading
        threading.Thread(target=lambda: (pause("ready"), print("alive"))).start()
        print(*gpulease.use().indices)
        """,
    )
    waiter = until(lambda: machine.status()["queue"])[0]
    script.resume()
    script.wait_for("alive")
    holder.finish()
    assert script.finish() == ["ready", "alive", "0"]
    assert script.process.stderr.startswith(f"gpulease: waiting as {waiter['id']}: ")
    assert script.process.stderr.count("\n") == 1


@one_gpu
@pytest.mark.parametrize("call", ["use", "acquire"])
def test_ctrl_c_leaves_the_queue_and_the_call_can_be_repeated(machine, call):
    holder = busy(machine)
    script = start(
        machine,
        f"""
        try:
            gpulease.{call}(quiet=True)
        except KeyboardInterrupt:
            pause("interrupted")
        print(gpulease.{call}().held)
        """,
    )
    until(lambda: machine.status()["queue"])
    script.process.signal(signal.SIGINT)
    script.wait_for("interrupted")
    assert machine.status()["queue"] == []
    holder.finish()
    assert script.finish() == ["interrupted", "True"]
    assert script.process.stderr == ""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_neither_free_nor_keep_a_lease(machine, method):
    code = f"""
        import multiprocessing
        with gpulease.acquire() as lease:
            if os.fork() == 0:
                lease.release()
                os._exit(0)
            os.wait()
            pool = multiprocessing.get_context("{method}").Pool(2)
            print(*pool.map(abs, [-1]), len(gpulease.status()["leases"]))
        print(len(gpulease.acquire(gpus=4, wait=0).uuids))
        pool.terminate()
    """
    assert output(machine, code) == ["1", "1", "4"]


def test_async_tasks_take_turns_without_blocking_the_loop(machine):
    code = """
        import asyncio
        holding = set()

        async def work(everyone_has_asked):
            async with gpulease.acquire(quiet=True) as lease:
                assert lease.ordinal not in holding
                holding.add(lease.ordinal)
                await everyone_has_asked.wait()
                holding.remove(lease.ordinal)
                print("done")

        async def main():
            event = asyncio.Event()
            tasks = asyncio.gather(*(work(event) for _ in range(10)))
            while len(gpulease.status()["queue"]) < 6:
                await asyncio.sleep(0.01)
            event.set()
            await tasks
            print(len(gpulease.status()["leases"]))

        asyncio.run(main())
    """
    assert output(machine, code) == ["done"] * 10 + ["0"]


@one_gpu
def test_a_cancelled_task_leaves_the_queue(machine):
    code = """
        import asyncio

        async def main():
            first = await gpulease.acquire()
            second = asyncio.ensure_future(gpulease.acquire(quiet=True))
            while not gpulease.status()["queue"]:
                await asyncio.sleep(0.01)
            second.cancel()
            await asyncio.wait([second])
            first.release()
            async with gpulease.acquire(wait=10) as third:
                print(third.held, len(gpulease.status()["queue"]))

        asyncio.run(main())
    """
    assert output(machine, code) == ["True", "0"]


def test_a_notebook_cell_can_acquire_without_async(machine):
    code = """
        import asyncio

        async def cell():
            with gpulease.acquire() as lease:
                print(lease.held, gpulease.acquire(on=3).ordinal)

        asyncio.run(cell())
    """
    assert output(machine, code) == ["True", "3"]


@one_gpu
@pytest.mark.parametrize("is_cached", [True, False])
def test_leaving_a_block_empties_the_cache_and_warns_of_the_rest(machine, is_cached):
    script = start(
        machine,
        f"""
        from types import SimpleNamespace as Fake
        with gpulease.acquire() as lease:
            free = allocate(lease.ordinal, 9)
            if {is_cached}:
                sys.modules["torch"] = Fake(cuda=Fake(is_initialized=lambda: True, empty_cache=free))
        pause("released")
        """,
    )
    script.wait_for("released")
    assert machine.run("run", "--wait", 0, "true").returncode == (0 if is_cached else 75)
    assert ("still has 9.5 GiB" in script.process.stderr) != is_cached
    script.finish()


def test_status_is_that_of_the_command(machine):
    job = busy(machine)
    code = "import json; print(json.dumps(gpulease.status()['leases'][0]['gpus']))"
    assert json.loads(output(machine, code)[0]) == job.uuids


def test_the_import_is_light(machine):
    code = """
        before = set(sys.modules)
        import gpulease
        print(*{"typing", "json", "asyncio", "threading"} & set(sys.modules) - before)
    """
    assert Script(machine, code).finish() == []


def test_a_library_beside_the_package_comes_first(machine):
    package = shutil.copytree(TESTS.parent / "python/gpulease", machine.work_dir / "gpulease")
    bundled = shutil.copy(machine.build / "lib/libgpulease.so.0", package)
    assert str(bundled) in output(machine, "print(open('/proc/self/maps').read())")


@pytest.mark.parametrize("ending", ["sys.exit(3)", "os._exit(3)"])
def test_a_handler_may_outlast_the_time_limit_and_its_time_counts(machine, ending):
    script = start(
        machine,
        f"""
        import signal, time
        signal.signal(signal.SIGTERM, lambda *_: (pause("saving"), {ending}))
        gpulease.use(time="300ms")
        time.sleep(100)
        """,
    )
    script.wait_for("saving")
    (record,) = machine.state_dir.glob("v*/held/*")
    told_s = record.stat().st_mtime
    until(lambda: record.stat().st_mtime > told_s + 0.5)
    script.finish(3)
    machine.run("report")
    (line,) = machine.history()
    assert line["outcome"] == "timed_out" and line["ended_ms"] - line["started_ms"] > 750


def test_the_time_limit_of_use_ends_children_and_a_process_that_ignores_sigterm(machine):
    code = """
        import signal, time
        signal.signal(signal.SIGTERM, lambda *_: None)
        gpulease.use(time="2s")
        print(subprocess.run(["sleep", "100"]).returncode)
        time.sleep(100)
    """
    assert start(machine, code).finish(-signal.SIGKILL) == [str(-signal.SIGTERM)]
    (line,) = machine.history()
    assert line["outcome"] == "timed_out" and line["ended_ms"] - line["started_ms"] >= 11999


def test_a_script_that_repeats_an_acquire_is_warned(machine):
    script = start(
        machine,
        """
        for _ in range(2):
            lease = gpulease.acquire()
        print(*gpulease.held())
        """,
    )
    first, _ = script.finish()
    assert script.process.stderr.count("still holds") == 1 and first in script.process.stderr


def test_leases_that_are_meant_to_overlap_give_no_warning(machine):
    script = start(
        machine,
        """
        def take_two():
            return gpulease.acquire(share=True), gpulease.acquire(share=True)
        take_two()
        with gpulease.acquire(), gpulease.acquire():
            print(len(gpulease.held()))
        print(len(gpulease.held()))
        """,
    )
    assert script.finish() == ["4", "2"] and script.process.stderr == ""


def test_a_worker_of_each_loses_no_output_when_it_is_ended(machine):
    code = "import os, signal; print('kept'); os.kill(os.getpid(), signal.SIGTERM)"
    result = machine.run("each", "-n", 1, PYTHON, "-c", code, env={"PYTHONUNBUFFERED": None})
    assert result.stdout == "kept\n"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("gpu all lost 999", "is failing"), ("fault cuDeviceGetCount 999", "it has failed")],
)
def test_acquire_names_a_fault_that_hides_every_gpu_from_cuda(machine, fault, cause):
    script = Script(machine, "import gpulease; cuda(); pause('started'); gpulease.acquire()")
    script.wait_for("started")
    machine.set(fault)
    script.finish(1)
    assert cause in script.process.stderr and "nvidia-smi" in script.process.stderr
