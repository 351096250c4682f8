"""How cases share the event loop, and how its callers and their signals fare. No worker runs."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import make_case
from torchgate.engine import schedule
from torchgate.engine.machine import Machine


@pytest.fixture
def machine(tmp_path):
    with Machine.open(tmp_path) as machine:
        yield machine


def directly(call):
    return call()


def inside_a_loop(call):
    async def cell():
        return call()

    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(cell())
    finally:
        loop.close()


def in_a_thread(call):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


def run_two(machine, work):
    cases = [make_case("first"), make_case("second")]
    return schedule.run_all(cases, work, 2, machine, lambda *_: True)


@pytest.mark.parametrize("caller", [directly, inside_a_loop, in_a_thread])
def test_any_caller_gets_a_result_and_a_deadline_holds(machine, caller):
    assert caller(lambda: machine.run(asyncio.sleep(0.001, "result"))) == "result"
    with pytest.raises(asyncio.CancelledError):
        caller(lambda: machine.run(asyncio.sleep(600), time.monotonic() + 0.01))


@pytest.mark.parametrize("caller", [directly, inside_a_loop])
def test_an_interruption_is_raised_only_after_every_case_has_cleaned_up(machine, caller):
    cleaned = []

    async def work(case):
        try:
            if case.name == "second":
                signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
            await machine.sleep(600)
        except asyncio.CancelledError:
            cleaned.append(case.name)
            raise

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            caller(lambda: machine.run(run_two(machine, work)))
        assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGTERM, before)
    assert sorted(cleaned) == ["first", "second"]


def test_an_error_in_one_case_ends_the_others(machine):
    async def work(case):
        if case.name == "second":
            raise LookupError
        await machine.sleep(600)

    with pytest.raises(LookupError):
        machine.run(run_two(machine, work))


def test_other_cases_and_their_clocks_stand_still_during_a_timing(machine):
    seconds = {}

    async def work(case):
        start, real_start = machine.clock(), time.monotonic()
        if case.name == "first":
            await machine.sleep(0)
        else:
            async with machine.alone([]):
                await machine.sleep(0.2)
        seconds[case.name] = machine.clock() - start, time.monotonic() - real_start

    machine.run(run_two(machine, work))
    assert list(seconds) == ["second", "first"]
    assert seconds["second"][0] > 0.19
    assert seconds["first"][0] < seconds["first"][1] - 0.15
