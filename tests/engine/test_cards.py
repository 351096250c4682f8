"""Which case gets which card. None of it needs one."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace

import pytest

from support import make_case
from torchgate.engine import cards as cards_module
from torchgate.engine import schedule
from torchgate.engine.cards import Card, Cards, describe_disturbance
from torchgate.engine.machine import Machine
from torchgate.spec import load_spec

FOUR = [Card("H100", f"0000:0{number}:00.0", f"{number}abc") for number in range(4)]


def on_card(index=None, name="m"):
    case = make_case(name)
    return replace(case, device=replace(case.device, name="cuda", index=index))


def leased(cards, *cases):
    with ExitStack() as stack:
        return [stack.enter_context(cards.lease(case)) for case in cases]


def test_each_case_gets_a_card_of_its_own_among_the_visible_ones():
    assert leased(Cards(FOUR, None), on_card(), on_card()) == ["0,1,2,3", "1,0,2,3"]
    cards = Cards([FOUR[3], FOUR[1]], "GPU-3a, 1")
    assert leased(cards, on_card(), on_card()) == ["GPU-3a,1", "1,GPU-3a"]
    assert leased(cards, on_card(1), on_card()) == ["1,GPU-3a", "GPU-3a,1"]


def test_a_card_that_is_not_there_is_never_stood_in_for():
    assert leased(Cards(FOUR[2:3], "2"), on_card(1)) == [""]
    assert leased(Cards(FOUR[2:3], "2,9"), on_card(), on_card(), on_card(1)) == ["2", "2", ""]
    assert leased(Cards([], None), on_card(), on_card(1)) == [None, ""]


def test_cards_of_another_kind_are_only_used_by_name():
    cards = Cards([*FOUR[:1], Card("T4")], None)
    assert leased(cards, on_card(), on_card(), on_card(1)) == ["0,1", "0,1", "1,0"]


def test_cards_that_the_driver_does_not_know_are_leased_by_the_users_ids():
    cards = Cards([], "4,5")
    assert leased(cards, on_card(), on_card()) == ["4,5", "5,4"] and not cards.disturbance("4", 0)


def test_a_mig_instance_is_named_by_its_uuid_and_its_size_is_its_kind():
    small = [Card("NVIDIA A100 MIG 1g.5gb", uuid=uuid) for uuid in "ab"]
    assert leased(Cards(small, None), on_card(), on_card()) == ["MIG-a,MIG-b", "MIG-b,MIG-a"]
    assert Cards([Card("NVIDIA A100 MIG 3g.20gb", uuid="c"), *small], None).pool == ["MIG-c"]


def test_nvidia_smi_is_asked_by_address_and_not_about_other_instances(monkeypatch):
    asked = []
    monkeypatch.setattr(cards_module, "_output_of", lambda *words: asked.append(words) or "1\n2\n")
    assert "another process" in Cards([FOUR[3], FOUR[0]], None).disturbance("0", 1)
    assert {words[words.index("-i") + 1] for words in asked} == {FOUR[3].address}
    assert not Cards([FOUR[0]._replace(name="H100 MIG 1g.10gb")], None).disturbance("MIG-0abc", 1)


def test_an_exclusive_card_takes_one_case_whatever_the_jobs():
    cards = Cards([FOUR[0]._replace(is_exclusive=True), FOUR[1]], None)
    assert leased(cards, on_card(), on_card(), on_card()) == ["0,1", "1,0", "1,0"]
    with cards.lease(on_card(0)):
        assert not cards.has_room_for(on_card(0), 4) and cards.has_room_for(on_card(), 4)


def test_cases_wait_for_their_card_and_let_others_pass(tmp_path):
    cards, order = Cards(FOUR[:2], None), []
    passed = asyncio.Event()

    def has_room(case, _):
        return cards.has_room_for(case, 1)

    async def work(case):
        with cards.lease(case) as visible:
            order.append((case.name, visible[0]))
            if case.name == "first":
                await passed.wait()
            passed.set()

    cases = [on_card(0, "first"), on_card(0, "second"), on_card(None, "any")]
    with Machine.open(tmp_path) as machine:
        machine.run(schedule.run_all(cases, work, 2, machine, has_room))
    assert order == [("first", "0"), ("any", "1"), ("second", "0")]


def test_a_timing_freezes_only_the_workers_on_its_card(tmp_path):
    class Worker:
        def __init__(self, card):
            self.card, self.is_frozen = card, False

        def freeze(self):
            self.is_frozen = True

        def thaw(self):
            self.is_frozen = False

    async def frozen_in_a_timing():
        async with machine.alone(workers[:1]):
            return [worker.is_frozen for worker in workers]

    workers = [Worker(card) for card in "001"]
    with Machine.open(tmp_path) as machine:
        machine.workers.update(workers)
        assert machine.run(frozen_in_a_timing()) == [False, True, False]


@pytest.mark.parametrize(
    ("clocks", "others", "cause"),
    [
        (["1980", "1980", "0x0000000000000000"], 0, ""),
        (["345", "1980", "0x0000000000000001"], 0, ""),  # idle
        (["1755", "1980", "0x0000000000000004"], 0, ""),  # at its power cap, as busy cards are
        (["900", "1980", "0x0000000000000020"], 0, "throttled"),
        (["[N/A]"] * 3, -1, ""),
        ([], 1, "another process"),
    ],
)
def test_a_disturbed_card_is_noticed(clocks, others, cause):
    found = describe_disturbance(clocks, others)
    assert cause in found and bool(found) == bool(cause)


def test_a_spec_can_name_a_card_and_one_that_is_absent_is_missing_evidence(project):
    project.write("models.py", "def make(): ...")
    devices = "{'cuda:99': {backends: eager}}"
    text = f"{{devices: {devices}, models: {{m: {{factory: 'models.py:make'}}}}}}"
    [case] = load_spec(project.write("torchgate.yaml", text)).cases
    assert (case.id, case.device.index) == ("m/cuda:99/eager/inference/default", 99)
    run = project.torchgate("run")
    assert (run.exit_code, run.case("m")["status"]) == (3, "unavailable")
