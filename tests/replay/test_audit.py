"""Each audit catches a planted fault, and passes sound runs, awkward ones included."""

import json
import random
from importlib.resources import files
from math import comb

import duckdb
import pytest

from ledger import FailedReflection, Ledger, LedgerError, Origin, Settings
from ledger.core.events import SkillAssigned
from ledger.ingest.ingestion import ingest
from ledger.rules import scoring
from ledger.state import decide
from ledger.storage.inbox import Request
from ledger.writing.acts import submit
from replay.sql import connect
from replay.sql.audit import AUDITS, audit
from replay.sql.reference import VIEWS
from tests.support import (
    ROOT,
    SHARED,
    WordEmbedder,
    as_json,
    candidate,
    cli,
    database,
    episode_line,
    needs_shared,
    open_ledger,
    play,
    random_log,
    skill_line,
    write_log,
)


@pytest.fixture
def logged(tmp_path):
    def ingested(records, rules="paper", **settings):
        records = sorted(records, key=lambda record: record["step"])
        ingest(
            tmp_path / "run",
            write_log(tmp_path / "log", records),
            rules=rules,
            settings=Settings(**settings),
            allow_mismatch=True,
        )
        return tmp_path / "run"

    return ingested


def audited(run, *names):
    with connect(run) as connection:
        results = audit(connection, names)
    return results[0] if len(results) == 1 else results


def drawn(draw, skills="abcdef", steps=10, **fields):
    """A log of 40 episodes a step, in which `draw(rng, step)` gives each episode's assignments."""
    rng = random.Random(0)
    return [skill_line(name, level="step") for name in skills] + [
        episode_line(step, draw(rng, step), rng.random() < 0.5, f"g{number // 8}", **fields)
        for step in range(1, steps + 1)
        for number in range(40)
    ]


def coins(rng, rate=0.5):
    return {name: rng.random() < rate for name in "abcdef"}


def reflect_and_evaluate(ledger, read, evaluated, split="test", failing=False):
    group = ledger.start_group("heat the egg", family="other", task_id=read, size=2)
    for episode in group:
        episode.finish(False)
    ledger.record(group)
    origin = Origin("a reflector", (group[0].id,))
    if failing:
        ledger.close_step(failures=[FailedReflection(origin, "no reply")])
    else:
        ledger.close_step([candidate("written", origin=origin)])
    episode = ledger.start_evaluation("heat the egg", "free", task_id=evaluated)
    episode.finish(True)
    ledger.record_evaluation([episode], split)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """It has reserved episodes, a retirement, a quarantine, a leak that was set aside, and an open step."""
    run = tmp_path_factory.mktemp("sound")
    with open_ledger(run) as ledger:
        skills = [candidate("good"), candidate("idle", "step"), candidate("known", family="easy")]
        ledger.import_skills([*skills, candidate("doubted")], author="tests", reason="to start with")
        submit(run, Request(act="quarantine", skill="doubted", author="tests", reason="a doubt"))
        reflect_and_evaluate(ledger, "held-out", "held-out")
        ledger.rewind(0, "a test")
        reflect_and_evaluate(ledger, "seen", "held-out")
        for _ in range(21):
            play(ledger, groups=2)
            play(ledger, lambda titles: True, groups=1, family="easy")
            unaided, *spare = ledger.start_group("a hard task", family="easy")
            ledger.abandon(spare)
            unaided.finish(False)
            ledger.record([unaided])
            ledger.close_step()
        play(ledger)
    return run


def test_a_sound_run_passes_every_audit(sound):
    results = as_json("replay", "audit", sound)
    assert {result["name"]: result["status"] for result in results} == dict.fromkeys(AUDITS, "passed")
    assert {tuple(result) for result in results} == {("name", "question", "status", "verdict", "rows")}
    assert results[AUDITS.index("came_back")]["verdict"].startswith("No retired skill came back")
    assert cli("replay", "audit", sound).out.endswith("\n11 audits: 11 passed.\n")


def test_a_run_without_episodes_claims_nothing(logged):
    results = as_json("replay", "audit", logged([skill_line("a")]))
    assert [result["name"] for result in results if result["status"] != "not checkable"] == [
        "chain",
        "came_back",
    ]
    assert all(result["verdict"].endswith(".") for result in results)


def test_the_files_are_the_audits_and_run_on_the_export(sound, tmp_path):
    shipped = {file.name for file in files("replay.sql").joinpath("audits").iterdir()}
    assert shipped == {f"{name}.sql" for name in AUDITS}
    assert all(f"| `{name}` |" in (ROOT / "docs" / "audit.md").read_text() for name in AUDITS)
    cli("replay", "views", sound, "--export", tmp_path)
    with duckdb.connect() as connection:
        for view in VIEWS:
            connection.execute(f"CREATE VIEW {view} AS FROM '{tmp_path / view}.parquet'")
        verdicts = [result["verdict"] for result in audit(connection)]
    assert verdicts == [result["verdict"] for result in audited(sound, *AUDITS)]
    query = as_json("replay", "audit", sound, "--only", "starved", "--show-sql")["starved"]
    assert as_json("replay", "sql", sound, query)[0]["status"] == "passed"


def test_bad_requests(sound):
    result = cli("replay", "audit", sound, "--only", "starve")
    assert result == (2, "", "replay: There is no audit 'starve'. Did you mean 'starved'?\n")
    with connect(sound, set_aside=True) as connection, pytest.raises(LedgerError, match="without set_aside"):
        audit(connection)


def test_a_wrong_rate_fails_the_command_and_is_not_taken_for_dependence(logged):
    run = logged(drawn(lambda rng, step: coins(rng, 0.7)))
    status, out, _ = cli("replay", "audit", run)
    assert status == 1
    assert "FAILED  Were skills injected" in out and "mismatch in the whole run" in out
    assert "PASSED  Were the skills of an episode assigned independently" in out


@pytest.mark.parametrize(("injected", "status"), [(66, "passed"), (67, "failed"), (33, "failed")])
def test_the_sample_ratio_test_is_exact_at_its_threshold(logged, injected, status):
    episodes = [episode_line(1, {"a": number < injected}) for number in range(100)]
    result = audited(logged([skill_line("a"), *episodes]), "sample_ratio")
    exact = 2 * sum(comb(100, k) for k in range(max(injected, 100 - injected), 101)) / 2**100
    assert (result["status"], result["rows"][0]["p_value"]) == (status, pytest.approx(exact))


@pytest.mark.parametrize(
    ("draw", "parts"),
    [
        (
            lambda rng, step: coins(rng) | {"a": rng.random() < 0.7, "b": rng.random() < 0.3},
            {"skill a", "skill b"},
        ),
        (lambda rng, step: coins(rng, {3: 0.8, 4: 0.2}.get(step, 0.5)), {"step 3", "step 4"}),
    ],
)
def test_mismatches_that_cancel_are_found(logged, draw, parts):
    result = audited(logged(drawn(draw)), "sample_ratio")
    whole, *rest = result["rows"]
    assert (result["status"], whole["p_value"] > 0.001, {row["part"] for row in rest}) == (
        "failed",
        True,
        parts,
    )


def test_an_injection_at_probability_zero_fails(logged):
    records = [*drawn(lambda rng, step: coins(rng)), episode_line(10, {"a": True}, probability=0)]
    result = audited(logged(records), "sample_ratio")
    assert (result["status"], result["verdict"][-4:]) == ("failed", ": 1.")


def test_an_outside_logs_own_probabilities_pass(logged):
    records = drawn(lambda rng, step: coins(rng, step / 20))
    records = [each | {"probability": each["step"] / 20} if each["step"] else each for each in records]
    assert [each["status"] for each in audited(logged(records), "sample_ratio", "independence")] == [
        "passed"
    ] * 2


def test_retrieval_that_depends_on_earlier_injections_passes(logged):
    def until_withheld(rng, step):
        met = {}
        for name, injected in coins(rng, 0.7).items():
            met[name] = injected
            if not injected:
                break
        return met

    run = logged(drawn(until_withheld, steps=25, probability=0.7))
    assert [each["status"] for each in audited(run, "sample_ratio", "independence")] == ["passed"] * 2


def test_the_order_in_which_a_log_lists_skills_is_no_dependence(logged):
    run = logged(drawn(lambda rng, step: dict(sorted(coins(rng).items(), key=lambda each: -each[1]))))
    assert audited(run, "independence")["status"] == "passed"


def test_chances_that_differ_within_a_group_fail(logged):
    rng = random.Random(0)
    episodes = [
        episode_line(1, {"a": rng.random() < chance}, chance > 0.5, f"g{group}", probability=chance)
        for group in range(40)
        for chance in (0.1, 0.9) * 4
    ]
    ratio, fairness = audited(logged([skill_line("a"), *episodes]), "sample_ratio", "fair_groups")
    assert (ratio["status"], fairness["status"]) == ("passed", "failed")
    assert fairness["rows"][0] == {
        "step": 1,
        "group_id": "g0",
        "skill": "a",
        "least_chance": 0.1,
        "greatest_chance": 0.9,
    }


@pytest.mark.parametrize(
    ("injected", "tendency"),
    [(lambda group, place: group % 2, "together"), (lambda group, place: place < 4, "apart")],
)
def test_draws_that_are_not_separate_within_a_group_are_noted(injected, tendency, logged):
    episodes = [
        episode_line(1, {"a": bool(injected(group, place))}, group=f"g{group}")
        for group in range(40)
        for place in range(8)
    ]
    result = audited(logged([skill_line("a"), *episodes]), "fair_groups")
    assert result["status"] == "noted" and f"fall {tendency}" in result["verdict"]


def test_skills_injected_all_or_none_fail(logged):
    result = audited(
        logged(drawn(lambda rng, step: dict.fromkeys("abcdef", rng.random() < 0.5))), "independence"
    )
    assert (result["status"], result["rows"][0]["tendency"]) == ("failed", "together")
    assert result["rows"][0]["skills"] == "all skills"


def test_bundled_assignments_are_not_held_to_be_separate_draws(tmp_path):
    with open_ledger(tmp_path) as ledger:
        ledger.import_skills([candidate("a"), candidate("b")], author="tests", reason="to start with")
        for number, episode in enumerate(group := ledger.start_group("heat the egg", size=100)):
            shared = {"episode": episode.id, "injected": number < 50, "probability": 0.5, "draw": "bundled"}
            episode.assignments = {name: SkillAssigned(skill=name, **shared) for name in "ab"}
            episode.finish(True)
        ledger.record(group)
        ledger.close_step()
    results = audited(tmp_path, "sample_ratio", "independence")
    assert [each["status"] for each in results] == ["passed", "not checkable"]
    assert "of 100 draws" in results[0]["verdict"]


def test_two_pairs_whose_dependence_cancels_fail(logged):
    def paired(rng, step):
        fair = coins(rng)
        return fair | {"b": fair["a"], "f": not fair["e"]}

    result = audited(logged(drawn(paired)), "independence")
    found = {row["skills"]: row["tendency"] for row in result["rows"] if "before" not in row["skills"]}
    assert (result["status"], found) == (
        "failed",
        {"all skills": None, "a and b": "together", "e and f": "apart"},
    )


@pytest.mark.parametrize(
    ("evaluated", "options", "status", "tasks"),
    [
        ("seen", {}, "failed", ["seen"]),
        ("seen", {"failing": True}, "failed", ["seen"]),
        ("seen", {"split": "train"}, "noted", ["seen"]),
        (None, {}, "not checkable", []),
    ],
)
def test_an_evaluation_task_that_fed_reflection(tmp_path, evaluated, options, status, tasks):
    with open_ledger(tmp_path) as ledger:
        reflect_and_evaluate(ledger, "seen", evaluated, **options)
    result = audited(tmp_path, "evaluation_leak")
    assert (result["status"], [row["task_id"] for row in result["rows"]]) == (status, tasks)


def test_the_training_split_under_any_name_is_only_noted(tmp_path):
    with Ledger(
        tmp_path,
        embedder=WordEmbedder(),
        settings=Settings(min_similarity=0.3),
        config={"environment.split": "practice"},
    ) as ledger:
        reflect_and_evaluate(ledger, "seen", "seen", split="practice")
    assert audited(tmp_path, "evaluation_leak")["status"] == "noted"


@pytest.mark.parametrize("discount", [1, 0.5, 1e-30])
def test_sql_finds_the_same_utilities(logged, discount):
    result = audited(logged(random_log(12), discount=discount, min_evidence=4), "second_opinion")
    assert result["status"] == "passed", result


@needs_shared
def test_sql_finds_the_same_utilities_in_the_cases(tmp_path):
    for log in (SHARED / "cases").glob("*/log.jsonl"):
        settings = Settings(**json.loads((log.parent / "settings.json").read_text()))
        ingest(tmp_path / log.parent.name, log, rules="paper", settings=settings)
        assert audited(tmp_path / log.parent.name, "second_opinion")["status"] == "passed", log
    assert list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("part", "faulty"),
    [
        ("contrast", lambda arms: (arms.treated_wins / arms.treated - arms.withheld_wins / arms.withheld, 1)),
        ("MIN_COMPARISONS", 8),
        ("comparisons", lambda groups: [arms for arms in groups if arms.treated > 2 and arms.withheld]),
    ],
)
def test_a_fault_in_the_python_rules_fails(logged, monkeypatch, part, faulty):
    monkeypatch.setattr(scoring, part, faulty)
    result = audited(logged(drawn(lambda rng, step: coins(rng))), "second_opinion")
    assert (result["status"], result["rows"][0]["step"]) == ("failed", 1)


def test_one_wrong_estimate_among_many_is_named(logged, monkeypatch):
    def track(library, *arguments, sound=decide._track):
        for update in sound(library, *arguments):
            if (update.skill, library.step) == ("c", 9):
                update.statistics.state["S"] += 0.01
            yield update

    monkeypatch.setattr(decide, "_track", track)
    run = logged(drawn(lambda rng, step: coins(rng)), confidence=10)
    result = audited(run, "second_opinion")
    assert (result["status"], [(row["skill"], row["step"]) for row in result["rows"]]) == (
        "failed",
        [("c", 10)],
    )


def test_starved_and_never_retrieved_skills(logged):
    records = [
        *drawn(lambda rng, step: coins(rng), skills=[*"abcdef", "rare", "unused"], steps=22),
        *(skill_line(name, step) for name, step in [("patient", 3), ("due", 17), ("new", 18)]),
        episode_line(5, {"rare": True, "patient": True}),
        episode_line(500, {}),
    ]
    records = [each for each in records if each["step"] != 22]
    starved, unused = audited(logged(records, discount=1), "starved", "never_retrieved")
    assert (starved["status"], unused["status"]) == ("noted", "noted")
    assert [(row["skill"], row["steps_waited"]) for row in starved["rows"]] == [("rare", 22)]
    assert [(row["skill"], row["steps_available"]) for row in unused["rows"]] == [("unused", 22), ("due", 5)]


def test_retired_skills_that_came_back(logged):
    names = ("copied", "reworded", "used", "gone")
    vectors = {name: [float(name == other) for other in names] for name in names}
    records = [
        *(skill_line(name, embedding=vectors[name]) for name in names),
        *(episode_line(1, dict.fromkeys(names, bool(n % 2)), group=f"g{n // 4}") for n in range(48)),
        skill_line("copied", 2) | {"id": "copy"},
        skill_line("paraphrase", 2, embedding=[0, 0.96, 0, 0.28]),
        skill_line("unrelated", 2, embedding=[0.6, 0, 0, 0.8]),
        episode_line(3, {"used": True, "gone": False}),
    ]
    result = audited(run := logged(records), "came_back")
    assert (result["status"], result["verdict"][:21]) == ("noted", "3 of 4 retired skills")
    assert [(row["skill"], row["as_skill"], row["similarity"]) for row in result["rows"]] == [
        ("copied", "copy", 1),
        ("reworded", "paraphrase", 0.96),
        ("used", "used", None),
    ]
    with database(run) as connection:
        connection.exec_driver_sql("UPDATE texts SET salt = NULL, content = NULL")
    assert [row["skill"] for row in audited(run, "came_back")["rows"]] == ["used"]


def test_a_harmful_skill_on_easy_tasks_fools_the_naive_rate(logged):
    records = [skill_line("flattered"), skill_line("fair")]
    for step in range(1, 13):
        for place in range(8):
            records.append(episode_line(step, {"flattered": place < 4}, place > 0, "easy"))
            records.append(episode_line(step, {"fair": place < 4}, place < 4, "middling"))
            records += [episode_line(step, {}, False, f"hard{number}") for number in range(2)]
    row, other = (result := audited(logged(records), "naive_success"))["rows"]
    assert (result["status"], row["skill"]) == ("noted", "flattered")
    assert (row["misjudged"], other["misjudged"]) == (True, False)
    assert [row["naive_rate"], row["overall_rate"], row["utility"]] == pytest.approx([0.75, 11 / 32, -0.25])
