import asyncio
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ledger import Adviser, FailedReflection, Ledger, LedgerError, Origin, Turn, Unplayed, skill_section
from tests.support import (
    WordEmbedder,
    as_json,
    assert_verifies,
    candidate,
    checks,
    cli,
    events,
    library,
    open_ledger,
    play,
)


@pytest.fixture
def ledger(run):
    with open_ledger(run) as ledger:
        yield ledger


def stock(ledger, *candidates):
    ledger.import_skills(candidates, author="tests", reason="to start with")


def test_a_helpful_skill_is_measured_and_its_neighbour_gets_little_credit(run, ledger):
    stock(ledger, candidate("good"), candidate("idle", "step"))
    for _ in range(5):
        play(ledger, groups=16)
        ledger.close_step()
    good, idle = as_json("replay", "state", run)["skills"]
    assert (good["utility"], good["exposure"], good["status"]) == (1, 640, "active")
    assert abs(idle["utility"]) < 3 * idle["utility_se"] < 0.2


def test_task_skills_stay_in_their_family_unless_they_have_none(ledger):
    stock(ledger, candidate("heat"), candidate("cool", family="cool"), candidate("any", family=None))
    stock(ledger, candidate("far", key="nothing alike"), candidate("step", "step", family="cool"))
    assert set(play(ledger)[0].assignments) == {"heat", "any", "step"}
    assert set(play(ledger, family=None)[0].assignments) == {"any", "step"}


def test_reserved_episodes_select_but_withhold_their_level(ledger):
    stock(ledger, candidate("t"), candidate("s", "step"))
    episodes = play(ledger, groups=20)
    injected = {
        reserved: {
            name
            for e in episodes
            if e.reserved == reserved
            for name, each in e.assignments.items()
            if each.injected
        }
        for reserved in ("task", "step", None)
    }
    assert injected == {"task": {"s"}, "step": {"t"}, None: {"t", "s"}}
    assert all(set(episode.assignments) == {"t", "s"} for episode in episodes)


def test_a_step_skill_is_assigned_once_at_the_turn_that_first_retrieves_it(ledger):
    stock(ledger, candidate("s", "step", key="fridge shut"))
    group = ledger.start_group("cool")
    given = [
        ledger.step_skills(group, [seen] * 8)
        for seen in ("a hall", "fridge shut", "a hall", "the fridge shut")
    ]
    assert given[0] == given[2] == [[]] * 8
    assert given[1] == given[3] and any(given[1]) and not all(given[1])
    assert {episode.assignments["s"].turn for episode in group} == {2}


def test_the_library_is_frozen_until_the_step_closes(ledger):
    stock(ledger, candidate("good"))
    first, second = play(ledger), play(ledger)
    assert first[0].assignments["good"].score == second[0].assignments["good"].score
    ledger.close_step()
    assert play(ledger)[0].assignments["good"].score > first[0].assignments["good"].score


def test_a_pickled_view_assigns_as_the_writer_does(ledger):
    stock(ledger, *map(candidate, "abcde"))
    group = ledger.start_group("heat the egg", family="heat")
    view, copies = pickle.loads(pickle.dumps((ledger.view, group)))
    elsewhere = [Adviser(view, ledger.embedder).task_skills([each])[0] for each in reversed(copies)]
    assert elsewhere[::-1] == ledger.task_skills(group)
    assert copies == group


def test_queries_are_embedded_in_one_batch_and_once(tmp_path):
    embedder = WordEmbedder()
    with open_ledger(tmp_path, embedder=embedder) as ledger:
        stock(ledger, candidate("s", "step"))
        embedder.calls.clear()
        group = ledger.start_group("task")
        ledger.step_skills(group, ["a", "b"] * 4)
        ledger.step_skills(group, ["b", "c"] * 4)
    assert embedder.calls == [["task\na", "task\nb"], ["task\nc"]]


def test_the_embedding_cache_is_bounded_and_survives_a_save(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr("ledger.retrieval.embedding.CACHE_SIZE", 2)
    vectors = ledger.embedder.embed(["a", "b", "c"])
    ledger.embedder.save(tmp_path / "cache.npz")
    with open_ledger(tmp_path / "other", embedder=(embedder := WordEmbedder())) as other:
        other.embedder.load(tmp_path / "cache.npz")
        assert np.array_equal(other.embedder.embed(["a", "b", "c"]), vectors)
    assert embedder.calls == [["a"]]


def test_recorded_episodes_survive_a_reopening_and_count_only_once_closed(run):
    with open_ledger(run) as ledger:
        stock(ledger, candidate("good"))
        play(ledger, groups=2)
    assert library(run).members["good"].statistics.exposure == 0
    with open_ledger(run) as ledger:
        assert play(ledger, groups=1)[0].group == "g2"
        assert ledger.close_step().episodes == 24
    assert_verifies(run)


def test_misuse_is_refused_and_leaves_the_ledger_usable(run, ledger):
    stock(ledger, candidate("taken"))
    episodes, late = play(ledger), ledger.start_group("late")
    before_the_start = {"step": -1, "mode": "free", "split": "seen", "task_id": None, "family": None}
    for misuse, cause in [
        (lambda: ledger.report(episodes[0].id, True, step=1), "already has its outcome"),
        (lambda: ledger.record(late), "no outcome"),
        (lambda: episodes[0].finish(True), "already finished"),
        (lambda: ledger.start_group("alone", size=1), "size: input should be greater than or equal to 2"),
        (lambda: ledger.start_group("task", family="a\nb"), "family holds a control character"),
        (lambda: ledger.start_group("task", task_id="\ud800"), "task_id"),
        (lambda: ledger.start_evaluation("task", "assist"), "'assisted' or 'free'"),
        (lambda: late[0].finish(True, float("nan")), "reward: input should be a finite number"),
        (lambda: late[0].finish(0.5), "success"),
        (lambda: ledger.step_skills(late, ["one"]), "1 observations for 8 episodes"),
        (lambda: ledger.abandon(late) or ledger.rewind(1, "ahead"), "There is no step 1"),
        (lambda: ledger.close_step([candidate("taken")]), "already taken"),
        (lambda: ledger.close_step([candidate("short", embedding=[1, 0])]), "'short' has 2 numbers, not 512"),
        (lambda: ledger.propose(candidate("heir", restores="nobody")), "no skill 'nobody'"),
        (lambda: ledger.propose(candidate("odd", origin=Origin("a model", reply="\ud800"))), "Unicode"),
        (lambda: ledger.evaluations.record([Unplayed(before_the_start, "no game")]), "step -1"),
        (lambda: ledger.record_transcripts({"nobody": [Turn("hello")]}), "has the id 'nobody'"),
        (lambda: stock(ledger, candidate("more")), "under way"),
        (lambda: ledger.record_checkpoint("early"), "Close it"),
    ]:
        with pytest.raises(LedgerError, match=cause):
            misuse()
    assert ledger.close_step().episodes == 32
    with pytest.raises(LedgerError, match="belongs to step 1"):
        ledger.task_skills(late)
    ledger.close()
    with pytest.raises(LedgerError, match="is closed"):
        ledger.checkpoints()
    assert_verifies(run)


def test_nothing_is_written_that_could_not_be_read(run, ledger):
    with pytest.raises(ValueError, match="error_turn"):
        Origin("a model", error_turn="turn 2")
    origin = Origin("a model")
    object.__setattr__(origin, "error_turn", "turn 2")
    with pytest.raises(ValueError, match="turn 2"):
        ledger.close_step([candidate("a", origin=origin)])
    assert_verifies(run)


@pytest.mark.parametrize("fields", [{"status": ""}, {"status": "a\nb"}, {"speaker": "user"}, {"skills": "a"}])
def test_a_turn_that_could_not_be_read_back_is_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        Turn("a reply", **fields)


def test_a_waiting_revision_of_a_skill_that_was_set_aside_enters_as_a_new_skill(tmp_path):
    with open_ledger(tmp_path) as ledger:
        ledger.close_step([candidate("old")])
        assert ledger.propose(candidate("new", replaces="old"))
        ledger.rewind(0, "a test")
        stock(ledger, candidate("stranger", id="old"))
        assert ledger.close_step().admitted == 1
    assert [each.replaces for each in library(tmp_path).members.values()] == [None, None]
    assert len(events(tmp_path, "proposed")) == 2


def test_a_config_that_is_not_unicode_is_refused_before_the_run_is_made(tmp_path):
    with pytest.raises(LedgerError, match="not valid Unicode"):
        Ledger(tmp_path / "run", embedder=None, config={"path": "\udcff"})
    assert not (tmp_path / "run").exists()


def test_a_key_of_the_config_does_not_hide_a_change_of_the_run_s_own(tmp_path):
    with Ledger(tmp_path, embedder=None, seed=1, config={"seed": 7}) as ledger:
        ledger.report(ledger.start_episode("a task").id, True)
    with pytest.raises(LedgerError, match="seed was 1, now 2"):
        Ledger(tmp_path, embedder=None, seed=2, config={"seed": 7})


def test_an_evaluation_keeps_its_score(tmp_path):
    with open_ledger(tmp_path) as ledger:
        for outcome in [{"success": True, "score": 0.5}, {"score": 0.5}, {"score": 1}]:
            (episode := ledger.start_evaluation("a task", "free")).finish(**outcome)
            ledger.record_evaluation([episode], "seen")
    results = [(each.success, each.score) for each in events(tmp_path, "evaluated")]
    assert results == [(True, 0.5), (False, 0.5), (True, 1)]


def test_a_family_is_trimmed_before_it_retrieves(ledger):
    stock(ledger, candidate("good"))
    assert "good" in play(ledger, family="heat ")[0].assignments


def test_an_episode_that_raises_or_never_reports_is_unfinished_and_keeps_its_assignments(run, ledger):
    stock(ledger, candidate("good"))
    group = ledger.start_group("heat the egg", family="heat", policy="v1")
    ledger.task_skills(group)
    with pytest.raises(TimeoutError), ledger.playing(group[2]):
        raise TimeoutError
    with pytest.raises(KeyError), ledger.playing(group[3]):
        group[3].finish(True)
        raise KeyError
    ledger.abandon([group[4]])
    for episode in (*group[:2], *group[6:]):
        episode.finish(False)
    assert ledger.close_step().episodes == 5
    unfinished = events(run, "unfinished")
    assert [(each.episode, each.cause, each.policy) for each in unfinished] == [
        ("g0.2", "raised", "v1"),
        ("g0.4", "abandoned", "v1"),
        ("g0.5", "unreported", "v1"),
    ]
    assert [each.assignments for each in unfinished] == [(group[n].assignments["good"],) for n in (2, 4, 5)]
    assert library(run).members["good"].statistics.exposure == 5
    assert_verifies(run)


def test_a_step_does_not_close_on_a_group_that_is_being_played(ledger):
    with ledger.playing(ledger.start_group("task")[0]) as episode:
        with pytest.raises(LedgerError, match="is being played"):
            ledger.close_step()
        episode.finish(True)
    assert ledger.close_step().episodes == 1


def test_closing_the_ledger_writes_what_is_known_of_its_episodes(run):
    with open_ledger(run) as ledger:
        ledger.start_group("task", size=2)[0].finish(True)
    with open_ledger(run) as ledger:
        assert play(ledger, groups=1)[0].group == "g1"
        assert ledger.close_step().episodes == 9
    assert [each.episode for each in events(run, "unfinished")] == ["g0.1"]


def test_the_prompt_holds_the_injected_skills_of_each_level(tmp_path):
    with open_ledger(tmp_path) as ledger:
        stock(ledger, candidate("t"), candidate("s", "step"))
        group = ledger.start_group("heat the egg", family="heat", size=20)
        assert not any("s-first" in ledger.prompt(episode) for episode in group)
        prompts = {ledger.prompt(episode, "cold"): episode.injected for episode in group}
        texts = ledger.view.texts
    for_task, for_step = skill_section("task", [texts["t"]]), skill_section("step", [texts["s"]])
    assert prompts == {"": (), for_task: ("t",), for_step: ("s",), f"{for_task}\n\n{for_step}": ("t", "s")}


def test_an_agent_s_own_choice_is_injected_at_random_and_without_what_is_held_back(tmp_path):
    with open_ledger(tmp_path, rules="calibrated") as ledger:
        stock(ledger, candidate("far", key="nothing alike"), candidate("unchosen"), candidate("held"))
        stock(ledger, candidate("far", key="nothing alike", id="rejected"))
        as_json("ledger", "quarantine", tmp_path, "held", "--reason", "under review")
        episodes = [ledger.start_episode("heat the egg") for _ in range(100)]
        given = ledger.chosen_skills(episodes, [["held", "far", "rejected", "far"]] * 100)
        for choices, cause in [([["fra"]], "Did you mean 'far'"), (["far"], "a list of skill ids")]:
            with pytest.raises(LedgerError, match=cause):
                ledger.chosen_skills(episodes[:1], choices)
        for episode, skills in zip(episodes, given, strict=True):
            episode.finish([skill.title for skill in skills] == ["far"])
        assert 35 < ledger.close_step().successes < 65
    assert {(each.skill, each.similarity) for each in events(tmp_path, "assigned")} == {("far", None)}
    assert as_json("replay", "why", tmp_path, "far")["utility"] == 1
    assert_verifies(tmp_path)


@pytest.fixture
def restless_threads():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.usefixtures("restless_threads")
def test_threads_play_groups_together(run, ledger):
    def play_group(_):
        for episode in ledger.start_group("heat the egg", family="heat", size=4):
            with ledger.playing(episode):
                episode.finish("good-first" in ledger.prompt(episode, "cold"))

    stock(ledger, candidate("good"), candidate("idle", "step"))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(play_group, range(24)))
    assert ledger.close_step().episodes == 96
    assert as_json("replay", "why", run, "good")["utility"] == 1
    assert_verifies(run)


@pytest.mark.usefixtures("restless_threads")
def test_threads_serve_traffic_while_steps_close(run, ledger):
    def serve(number):
        with ledger.playing(ledger.start_episode("heat the egg", family="heat")) as episode:
            success = "good-first" in ledger.prompt(episode, "cold")
            if number % 20 == 0:
                ledger.close_step()
        ledger.report(episode.id, success)

    stock(ledger, candidate("good"), candidate("idle", "step"))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(80)))
    ledger.close_step()
    assert len({each.episode for each in events(run, "finished")}) == library(run).episodes == 80
    assert as_json("replay", "why", run, "good")["utility"] == 1
    assert_verifies(run)


def test_asyncio_tasks_interleave_and_a_cancelled_one_is_unfinished(tmp_path):
    async def serve(episode, started, go):
        with ledger.playing(episode):
            prompt = await asyncio.to_thread(ledger.prompt, episode)
            await started.wait()
            await go.wait()
            episode.finish("good-first" in prompt)

    async def main(group):
        started, go = asyncio.Barrier(len(group) + 1), asyncio.Event()
        tasks = [asyncio.create_task(serve(episode, started, go)) for episode in group]
        await started.wait()
        tasks[-1].cancel()
        go.set()
        await asyncio.wait(tasks)

    with open_ledger(tmp_path) as ledger:
        stock(ledger, candidate("good"))
        asyncio.run(main(ledger.start_group("heat the egg", family="heat")))
        assert ledger.close_step().episodes == 7
    [cancelled] = events(tmp_path, "unfinished")
    assert (cancelled.episode, cancelled.cause, len(cancelled.assignments)) == ("g0.7", "raised", 1)
    assert_verifies(tmp_path)


@pytest.mark.parametrize("still_in_the_inbox", [False, True])
def test_after_a_rewind_a_quarantine_follows_the_text_and_not_the_id(still_in_the_inbox, run, ledger):
    good, bad = candidate("good", id=None), candidate("bad", id=None)
    ledger.close_step([bad])
    as_json("ledger", "quarantine", run, "t1", "--reason", "it lies")
    if not still_in_the_inbox:
        ledger.close_step()
    ledger.rewind(0, "a test")
    ledger.close_step([good, bad])
    assert set(play(ledger)[0].assignments) == {"t1"}
    assert as_json("replay", "why", run, "bad")["acts"][0]["reason"] == "it lies"

    as_json("ledger", "release", run, "t2", "--reason", "reviewed")
    ledger.rewind(0, "a test")
    stock(ledger, bad)
    assert library(run).quarantined == []
    assert_verifies(run)


def test_a_rewind_does_not_free_a_quarantined_text_under_its_earlier_id(run, ledger):
    stock(ledger, candidate("first"))
    while "first" in ledger.view.texts:
        play(ledger, lambda titles: True)
        for episode in (unaided := ledger.start_group("other", family="heat", size=2)):
            episode.finish(False)
        ledger.record(unaided)
        ledger.close_step()
    ledger.close_step([candidate("first", id="again")])
    as_json("ledger", "quarantine", run, "again", "--reason", "it lies")
    ledger.rewind(0, "a test")
    assert library(run).quarantined == ["first"]
    assert_verifies(run)


def test_candidates_get_free_ids_and_failed_reflections_are_recorded(run, ledger):
    failure = FailedReflection(Origin("a model", ("g0.1",), shown="the episode"), "timed out")
    ledger.close_step(
        [candidate("a", id=None), candidate("b", id="s2"), candidate("c", "step", id=None)], [failure]
    )
    assert list(library(run).members) == ["t1", "s2", "s3"]
    [event] = [each for each in as_json("replay", "events", run) if each["kind"] == "reflection_failed"]
    assert event["data"]["source"]["episodes"] == ["g0.1"]


def test_another_embedder_may_take_over_a_bank_but_not_a_run_with_episodes(run):
    class Shorter(WordEmbedder):
        name = "shorter"

        def embed(self, texts):
            return super().embed(texts).reshape(len(texts), 2, 256).sum(axis=1)

    with open_ledger(run) as ledger:
        stock(ledger, candidate("good"))
    with open_ledger(run, embedder=Shorter()) as ledger:
        assert "good" in play(ledger)[0].assignments
        ledger.close_step([candidate("good", id="copy", key="heat the egg now")])
    assert list(library(run).rejected) == ["copy"]
    assert checks(run)["similarities"]["status"] == "not checkable"
    with pytest.raises(LedgerError, match="embedder was 'shorter', now 'words'"):
        open_ledger(run)


def test_a_quarantine_holds_within_a_step_and_survives_a_rewind(run, ledger):
    stock(ledger, candidate("good"))
    play(ledger)
    assert not as_json("ledger", "quarantine", run, "good", "--reason", "under review", "--author", "ops")[
        "applied"
    ]
    assert not play(ledger)[0].assignments
    ledger.close_step()
    stock(ledger, candidate("banked"))
    assert set(play(ledger)[0].assignments) == {"banked"}
    ledger.rewind(0, "a test")
    assert set(play(ledger)[0].assignments) == {"banked"}
    why = as_json("replay", "why", run, "good")
    assert (why["status"], why["exposure"]) == ("quarantined", 0)
    [act] = why["acts"]
    assert (act["step"], act["act"], act["author"], act["reason"]) == (0, "quarantine", "ops", "under review")
    assert_verifies(run)


def test_an_act_applies_at_once_when_no_run_is_going(run):
    with open_ledger(run) as ledger:
        stock(ledger, candidate("good"))
    assert "Did you mean 'good'" in cli("ledger", "quarantine", run, "god", "--reason", "x").err
    assert cli("ledger", "release", run, "good", "--reason", "x").status == 2
    for act, quarantined in [("quarantine", ["good"]), ("release", [])]:
        assert as_json("ledger", act, run, "good", "--reason", "x")["applied"]
        assert library(run).quarantined == quarantined


def test_an_evaluation_gets_every_selected_skill_or_none_and_is_no_evidence(run):
    with open_ledger(run) as ledger:
        ledger.close_step([candidate("a"), candidate("b", "step")])
        episodes = [
            ledger.start_evaluation("heat the egg", mode, family="heat") for mode in ("assisted", "free")
        ]
        assert [len(skills) for skills in ledger.task_skills(episodes)] == [1, 0]
        assert [len(skills) for skills in ledger.step_skills(episodes, ["cold"] * 2)] == [1, 0]
        for episode in episodes:
            episode.finish(True)
        with pytest.raises(LedgerError, match="evaluations to record_evaluation"):
            ledger.record(episodes)
        ledger.record_evaluation(episodes, "seen")
        assert ledger.evaluations.is_validated("seen") and not ledger.evaluations.is_validated("unseen")
        assert ledger.close_step().episodes == 0 and not ledger.evaluations.is_validated("seen")
    recorded = [each["data"] for each in as_json("replay", "events", run) if each["kind"] == "evaluated"]
    assert [(each["step"], each["skills"]) for each in recorded] == [(1, ["a", "b"]), (1, [])]
    assert {skill["exposure"] for skill in as_json("replay", "state", run)["skills"]} == {0}
    assert_verifies(run)
