"""Steps that close, limits that hold, and failures that are not the request's."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from ledger import Guards, Halted, Ledger, LedgerError, import_bank
from ledger.client import bodies
from ledger.service.limits import Limits
from ledger.service.served import ServedLedger
from ledger.service.skill_requests import SkillRequest
from ledger.storage.inbox import Request, waiting_requests
from ledger.storage.store import Store
from ledger.writing import acts
from tests.credentials import bytes_of
from tests.service.serving import SECRET, SIMILAR, SKILLS, act, eventually, play, serving_here, stocked
from tests.support import WordEmbedder, assert_verifies, candidate, database, events, library

PROPOSAL = {"title": "Call", "principle": "Call Marchbanks.", "when_to_apply": "A parcel is late."}


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr("ledger.service.service.TICK_SECONDS", 0.02)


@pytest.fixture
def run(tmp_path):
    return stocked(tmp_path / "run")


def start(service, name):
    return service.request("/v1/episodes", {"id": name, "task": "My parcel is late."}).status


def test_a_step_counts_each_episode_once_and_over_a_restart(run):
    with serving_here(run, step_episodes=3) as service:
        for name in "abababab":
            play(service, name)
            service.request("/v1/episodes/never/outcome", {"success": True})
    assert library(run).step == 0
    with serving_here(run, step_episodes=3) as service:
        service.call("/v1/steps", {"step": 0})
        play(service, "c")
        eventually(lambda: library(run).step == 1, 5)


def test_a_step_grows_older_over_a_restart(run):
    for hours in (0, 23, 25):
        now = partial(float, time.time() + hours * 3600)
        with ServedLedger(str(run), Limits(), embedder=None, clock=now) as ledger:
            ledger.start_episode("My parcel is late.").finish(True)
            ledger.keep_up()
            assert ledger.step == (hours > 24)


def test_a_full_service_holds_no_more_and_makes_room_when_it_can(run, monkeypatch):
    monkeypatch.setattr("ledger.service.served.CROWDED_SECONDS", 0)
    with serving_here(run, open_episodes=21) as service:
        for number in range(21):
            start(service, str(number))
        outcomes = [{"id": str(number), "success": True} for number in range(1, 21)]
        service.call("/v1/outcomes", {"outcomes": outcomes})
        assert service.request("/v1/episodes/more/outcome", {"unfinished": "unserved"}).status == 429
        eventually(lambda: start(service, "more") == 200, 5)
        assert [each.episode for each in events(run, "awaited")] == ["0"]
        assert b"ledger_open_episodes 2.0" in service.request("/metrics").data


def test_no_outcome_is_refused_for_a_fault_in_the_ledger(run):
    with serving_here(run) as service:
        start(service, "a")
        with Store(run, "operator") as store:
            store.post("{}")
        assert (
            service.request("/v1/episodes/a/outcome", {"success": True}).status == start(service, "b") == 503
        )
        with database(run) as connection:
            connection.exec_driver_sql("DELETE FROM inbox")
        service.call("/v1/episodes/a/outcome", {"success": True})
        service.call("/v1/steps", {})
    assert library(run).episodes == 1


class Failing(WordEmbedder):
    error = None

    def embed(self, texts):
        vectors = super().embed(texts)
        if self.error:
            raise self.error
        return vectors


def test_a_failing_embedder_is_a_503_and_holds_no_outcome_up(run, caplog):
    with serving_here(run, embedder := Failing()) as service:
        start(service, "before")
        for embedder.error in (LedgerError("It answered 401."), RuntimeError(f"No way into {SECRET}")):
            assert service.request("/v1/episodes", {"id": "a", "task": "Another."}).status == 503
            assert service.request("/v1/proposals", PROPOSAL).status == 503
        service.call("/v1/episodes/before/outcome", {"success": True})
    assert "It answered 401." in caplog.text and "Zq8vT3xw" not in caplog.text


def test_an_embedder_that_is_down_is_waited_for_once_and_a_bad_text_fails_alone(run):
    def advise(*tasks):
        asks = [SkillRequest.of_start(bodies.EpisodeStart(id=f"for {task}", task=task)) for task in tasks]
        return [type(each) for each in ledger.advise_all(asks)]

    with ServedLedger(str(run), Limits(), embedder=(embedder := Failing()), settings=SIMILAR) as ledger:
        assert advise("late", "", "lost") == [list, Halted, list]
        embedder.calls, embedder.error = [], Halted("It is down.")
        assert advise("one", "two", "three") == [Halted] * 3 and len(embedder.calls) == 1


def test_an_act_holds_after_a_redaction_has_taken_a_waiting_proposal(run):
    with serving_here(run) as service:
        service.call("/v1/proposals", PROPOSAL)
        play(service, "first")
        act(service, "redact", phrase="Marchbanks")
        assert act(service, "quarantine", skill="ask-first")["applied"]
        assert service.request("/v1/proposals", PROPOSAL | {"episodes": [SECRET]}).status == 422
        assert b"Zq8vT3xw" not in bytes_of(str(run))


def test_a_proposal_that_is_erased_while_its_step_closes_stays_erased(run):
    class Interrupted(WordEmbedder):
        meanwhile = None

        def embed(self, texts):
            if meanwhile := vars(self).pop("meanwhile", None):
                meanwhile()
            return super().embed(texts)

    def erase_it_and_propose_another():
        acts.redact(run, Request(act="redact", author="ops", reason="a name", phrase="Marchbanks"))
        ledger.take_inbox()
        ledger.propose(candidate("other"))

    with Ledger(run, embedder=(embedder := Interrupted()), settings=SIMILAR) as ledger:
        ledger.propose(candidate("Marchbanks"))
        ledger.embedder.forget()
        embedder.meanwhile = erase_it_and_propose_another
        ledger.close_step()
    with Store(run) as store:
        assert [each.skills[0].text.title for each in waiting_requests(store).values()] == ["other"]
    assert b"Marchbanks" not in bytes_of(str(run))


def test_copies_of_requests_that_race_with_closing_steps_count_once(run):
    def send(number):
        name = f"ticket-{number // 3}"
        advice = service.call("/v1/episodes", {"id": name, "task": "Late.", "needs_receipt": True})
        ending = {"success": "order" in advice["prompt"], "received": advice["receipt"]}
        service.call(f"/v1/episodes/{name}/outcome", ending)
        return name, advice["prompt"]

    with serving_here(run, step_episodes=2) as service, ThreadPoolExecutor(9) as pool:
        assert len({*pool.map(send, range(120))}) == 40
        service.call("/v1/steps", {})
    assert len(events(run, "finished")) == library(run).episodes == 40 and library(run).step > 2
    assert_verifies(run)


def test_the_writer_screens_a_posted_import_once(tmp_path):
    seen = []
    with Ledger(
        tmp_path, embedder=WordEmbedder(), settings=SIMILAR, guards=Guards(check=seen.append)
    ) as ledger:
        ledger.close_step()
        assert not import_bank(tmp_path, SKILLS, embedder=WordEmbedder()).applied
        ledger.take_inbox()
        assert sorted(each.id for each in seen) == sorted(ledger.view.texts) == ["apologise", "ask-first"]
