"""Begin, assign and report: safe to repeat, durable, and shared by threads."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from ledger import Adviser, Halted, Ledger, LedgerError, import_bank
from ledger.core import events as ev
from ledger.core.commands import Assign, Begin, Command, Report
from ledger.core.outcomes import Outcome
from ledger.state.episodes import followed, handle, without_repeats
from ledger.storage.store import Store
from tests.support import (
    ROOT,
    WordEmbedder,
    as_json,
    assert_verifies,
    candidate,
    events,
    open_ledger,
)


def stocked(run, names="abcdef", **options):
    ledger = open_ledger(run, selected=len(names), **options)
    if not ledger.view.size:
        ledger.import_skills([*map(candidate, names)], author="tests", reason="to start with")
    return ledger


def start(ledger, **fields):
    return ledger.start_episode("heat the egg", family="heat", **fields)


def commands(group):
    address = {"id": "x", "step": 1 if group else None}
    draws = st.builds(
        ev.SkillAssigned,
        episode=st.just("x"),
        skill=st.sampled_from("ab"),
        injected=st.booleans(),
        probability=st.just(0.5),
    )
    outcomes = st.sampled_from([Outcome(success=True), Outcome(score=0.5, metrics={"tokens": 3}), "raised"])
    return st.one_of(
        st.sampled_from([Begin(**address, group=group, task="t", family=family) for family in "fg"]),
        draws.map(lambda each: Assign(**address, assignments=(each,))),
        outcomes.map(lambda each: Report(**address, outcome=each)),
    )


@given(st.sampled_from([None, "g"]).flatmap(lambda group: st.lists(commands(group), max_size=8)))
def test_a_command_that_was_taken_adds_nothing_when_it_comes_again_at_any_later_time(sequence):
    states, taken, written, wire = {}, [], [], TypeAdapter(Command)
    for command in sequence:
        key = command.id, command.step
        assert type(command).model_validate_json(wire.dump_json(command)) == command
        try:
            facts = handle(states.get(key), command, str)
            states |= followed(states.get, 1, facts)
        except LedgerError:
            continue
        taken.append(command)
        written += facts
        assert [handle(states[key], each, str) for each in taken] == [[]] * len(taken)
    assert followed({}.get, 1, without_repeats(written)) == states


def test_an_episode_is_picked_up_with_the_same_skills_though_the_library_has_changed(run):
    with stocked(run) as ledger:
        prompts = {name: ledger.prompt(start(ledger, id=name)) for name in "wxyz"}
        assert ledger.prompt(ledger.start_episode("nothing alike", id="bare")) == ""
        newcomers = [candidate("new", key="nothing alike", family=None), candidate("g", replaces="a")]
        ledger.close_step(newcomers)
    assert len(set(prompts.values())) > 1 and any("a-first" in each for each in prompts.values())
    with stocked(run) as ledger:
        head = ledger.head
        assert {name: ledger.prompt(start(ledger, id=name)) for name in prompts} == prompts
        assert {name: ledger.prompt(ledger.episode(name)) for name in prompts} == prompts
        bare = ledger.episode("bare")
        assert (ledger.prompt(bare), bare.assignments, bare.task) == ("", {}, "nothing alike")
        assert ledger.head == head
        for name in ("w", "x", "y", "z", "bare"):
            with ledger.playing(ledger.episode(name)) as episode:
                episode.finish(score=0.25, metrics={"tokens": 7})
        assert ledger.close_step().episodes == 5
        assert ledger.prompt(start(ledger, id="w")) == prompts["w"]
    assert {(each.success, each.score, each.metrics["tokens"]) for each in events(run, "finished")} == {
        (None, 0.25, 7)
    }
    assert_verifies(run)


def test_two_holders_of_an_episode_agree_on_a_skill_that_one_drew_in_an_earlier_step(tmp_path):
    with stocked(tmp_path) as ledger:
        first, second = start(ledger, id="x"), start(ledger, id="x")
        given = ledger.chosen_skills([first], [list("abcdef")])
        ledger.close_step()
        assert ledger.chosen_skills([second], [list("abcdef")]) == given
    assert len(events(tmp_path, "handed_out")) == 1


def test_a_kill_leaves_a_group_s_assignments_to_be_picked_up_or_audited(run):
    program = """
import os, sys
from tests.ledger.test_lifecycle import stocked
ledger = stocked(sys.argv[1])
group = ledger.start_group("heat the egg", family="heat", size=4)
print(repr([ledger.prompt(each) for each in group[:3]][2]), flush=True)
os.kill(os.getpid(), 9)
"""
    killed = subprocess.run([sys.executable, "-c", program, run], cwd=ROOT, capture_output=True, text=True)
    assert killed.returncode == -9, killed.stderr
    with stocked(run) as ledger:
        ledger.import_skills([candidate("other", "step")], author="tests", reason="nothing is being played")
        assert repr(ledger.prompt(ledger.episode("g0.2", step=1))) == killed.stdout.strip()
        for _ in range(2):
            ledger.report("g0.2", True, score=0.75, step=1)
        assert ledger.close_step().episodes == 1
        with pytest.raises(LedgerError, match="belongs to step 1"):
            ledger.report("g0.2", True, step=1)
    unfinished = {each.episode: len(each.assignments) for each in events(run, "unfinished")}
    assert unfinished == {"g0.0": 6, "g0.1": 6, "g0.3": 0}
    assert_verifies(run)


def test_a_worker_brings_the_task_and_its_assignments_with_the_outcome(tmp_path):
    with stocked(tmp_path) as ledger:
        [begun, _] = ledger.start_group("", family="heat", size=2)
        worker = Adviser(ledger.view, ledger.embedder)
        played = worker.start_group(begun.group, "heat the egg", family="heat", size=2, task_id=None)
        as_json("ledger", "quarantine", tmp_path, "a", "--reason", "while the worker plays")
        worker.task_skills(played)
        for episode in played:
            episode.finish(True)
        for _ in range(2):
            ledger.record(played)
        assert ledger.episode("g0.1", step=1).task == "heat the egg" and "a" not in ledger.view.texts
        assert ledger.close_step().assignments == 12
    assert_verifies(tmp_path)


def test_a_refused_call_writes_none_of_its_episodes(tmp_path):
    with stocked(tmp_path) as ledger:
        good, bad = ledger.start_group("heat the egg", size=2)
        ledger.report(bad.id, False, step=1)
        head = ledger.head
        for episode in (good, bad):
            episode.finish(True)
        for misuse, cause in [
            (lambda: ledger.record([good, bad]), "already has its outcome"),
            (lambda: ledger.report(good.id, True), "give its step"),
            (lambda: ledger.report(good.id, score=7, step=1), "Rescale it"),
            (lambda: ledger.report(good.id, metrics={"tokens": 1}, step=1), "needs a success, a score"),
            (lambda: ledger.episode("never"), "No ungrouped episode has the id 'never'"),
        ]:
            with pytest.raises(LedgerError, match=cause):
                misuse()
        assert ledger.head == head


@pytest.mark.parametrize(
    "act", [["quarantine", "a"], ["redact", "a"], ["redact", "--text", "a-first a-then"]]
)
def test_an_act_holds_from_the_next_request_while_a_group_is_open_and_wins_over_a_repeat(act, tmp_path):
    with stocked(tmp_path) as ledger:
        group = ledger.start_group("heat the egg", family="heat", size=16)
        earlier = [*group[:8], *(start(ledger, id=str(number)) for number in range(8))]
        had_it = [each for each in earlier if "a-first" in ledger.prompt(each)]
        assert {each.is_ungrouped for each in had_it} == {True, False}
        as_json("ledger", act[0], tmp_path, *act[1:], "--reason", "it lies")
        later = [*had_it, *group[8:], *(start(ledger, id=str(number)) for number in range(16))]
        prompts = [*map(ledger.prompt, later)]
        assert not any("a-first" in each for each in prompts) and any("b-first" in each for each in prompts)
        for episode in group:
            episode.finish(True)
        assert ledger.close_step().episodes == 16
    assert_verifies(tmp_path)


def test_a_step_s_groups_begin_in_one_commit_or_not_at_all(tmp_path):
    with stocked(tmp_path) as ledger:
        head = ledger.head
        for families in (["heat"], "ab", ["heat", "\0"]):
            with pytest.raises(LedgerError):
                ledger.start_groups(["one", "two"], families=families)
        assert ledger.head == head
        groups = ledger.start_groups(["one", "two"], families=["heat", None], size=2, task_ids=["1", "2"])
        assert ledger.start_group("three")[0].group == "g2"
    assert [(each.id, each.task, each.family, each.task_id) for _, each in groups] == [
        ("g0.1", "one", "heat", "1"),
        ("g1.1", "two", None, "2"),
    ]
    with Store(tmp_path) as store:
        *_, before, both, _ = store.links()
    assert (before.hash, both.position - before.position) == (head, 4)


class StallingEmbedder(WordEmbedder):
    def __init__(self):
        super().__init__()
        self.stalled, self.released = Event(), Event()

    def embed(self, texts):
        if any("slowly" in text for text in texts):
            self.stalled.set()
            assert self.released.wait(30)
        return super().embed(texts)


@pytest.mark.parametrize(
    "slow",
    [
        lambda ledger: ledger.prompt(ledger.start_episode("heat the egg slowly", family="heat")),
        lambda ledger: ledger.close_step([candidate("slowly")]),
        lambda ledger: ledger.import_skills([candidate("slowly")], author="tests", reason="to wait"),
    ],
)
def test_no_call_waits_for_another_s_embedding(slow, tmp_path):
    with stocked(tmp_path, embedder=(embedder := StallingEmbedder())) as ledger, ThreadPoolExecutor() as pool:
        waiting = pool.submit(slow, ledger)
        assert embedder.stalled.wait(30)
        with ledger.playing(start(ledger)) as episode:
            episode.finish(bool(ledger.prompt(episode)))
        assert ledger.close_step().step == 1 and not waiting.done()
        embedder.released.set()
        waiting.result()
    assert_verifies(tmp_path)


@pytest.mark.parametrize("taking", [start, Ledger.take_inbox, Ledger.close_step])
def test_no_call_waits_for_the_embedding_of_an_import_in_the_inbox(taking, tmp_path):
    def post(name, principle):
        (bank := tmp_path / "bank.json").write_text(
            json.dumps({"skills": [{"id": name, "title": name, "principle": principle}]})
        )
        assert not import_bank(tmp_path, bank).applied

    with stocked(tmp_path, embedder=(embedder := StallingEmbedder())) as ledger, ThreadPoolExecutor() as pool:
        assert ledger.view.size == 6
        post("first", "Stir slowly.")
        waiting = pool.submit(taking, ledger)
        assert embedder.stalled.wait(30)
        post("second", "Serve at once.")
        as_json("ledger", "quarantine", tmp_path, "a", "--reason", "it lies")
        with ledger.playing(start(ledger)) as episode:
            episode.finish(bool(ledger.prompt(episode)))
        assert ledger.close_step().episodes == 1 and not waiting.done()
        assert [*ledger.view.texts] == [*"bcdef"]
        embedder.released.set()
        waiting.result()
        start(ledger)
        assert [*ledger.view.texts] == [*"bcdef", "first", "second"]
    assert sum("slowly" in text for texts in embedder.calls for text in texts) == 2  # its text and its key
    assert_verifies(tmp_path)


@pytest.mark.parametrize("disk_fails", [False, True])
def test_calls_that_arrive_during_a_write_share_the_next_and_its_fate(disk_fails, tmp_path, monkeypatch):
    with stocked(tmp_path) as ledger, ThreadPoolExecutor(9) as pool:
        append, writing, sizes = Store.append, Barrier(2), []

        def slow_append(store, commits):
            sizes.append(sum(len(each.events) for each in commits))
            if len(sizes) == 1:
                writing.wait(30)
                while len(ledger._episodes.batcher._waiting) < 7 * 2 + 1:  # a start queues two jobs
                    Event().wait(0.005)
            elif disk_fails:
                raise Halted("The disk is full.")
            append(store, commits)

        assert ledger.view.size
        monkeypatch.setattr(Store, "append", slow_append)
        first = pool.submit(start, ledger)
        writing.wait(30)
        others = [pool.submit(start, ledger) for _ in range(7)]
        refused = pool.submit(ledger.report, "never", True)
        assert isinstance(refused.exception(), LedgerError) and first.result() and sizes == [1, 7]
        assert [isinstance(each.exception(), Halted) for each in others] == [disk_fails] * 7
    assert len({each.episode for each in events(tmp_path, "begun")}) == (1 if disk_fails else 8)
