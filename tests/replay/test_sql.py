"""The views, held against the Python that they must agree with, and the commands that show them."""

import csv
import io
import os
import re
import signal
import sys
import threading
from pathlib import Path

import duckdb
import pytest

from ledger import Settings, SkillText
from ledger.ingest.ingestion import ingest
from ledger.storage.inbox import Request
from ledger.writing.acts import submit
from replay.sql import connect
from replay.sql.cache import cache_folder
from replay.sql.output import WRITERS
from replay.sql.query import Query
from replay.sql.reference import VIEWS
from tests.support import (
    ROOT,
    as_json,
    candidate,
    cli,
    episode_line,
    library,
    open_ledger,
    play,
    random_log,
    replay_text,
    skill_line,
    write_log,
)

HOSTILE = '=HYPERLINK("x")\x1b[2J\u202e, it\'s\r\n<b>é</b>'
DOCS = (ROOT / "docs" / "sql.md").read_text()


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    with open_ledger(run := tmp_path_factory.mktemp("hostile")) as ledger:
        text = SkillText(title=HOSTILE, principle="-1+1", when_to_apply="always")
        ledger.import_skills([candidate("odd", text=text)], author="tests", reason="to start with")
    return run


def rows(connection, query):
    return list(Query(connection, query).rows())


def test_a_small_run_row_by_row(run, tmp_path):
    outcomes = [(True, True), (True, False), (False, False), (False, False), (False, False)]
    records = [
        skill_line("a"),
        *(episode_line(1, {"a": injected}, success) for injected, success in outcomes),
        episode_line(1, {"a": False, "late": True}, True, "b", reserved="task", probability=0.25),
        skill_line("late", 1, "step"),
    ]
    ingest(run, write_log(tmp_path / "log", records), rules="paper")
    with connect(run) as connection:

        def select(query):
            return connection.execute(f"SELECT {query}").fetchall()

        assert select("COLUMNS(* EXCLUDE (closed_at, position)) FROM steps") == [
            (1, 6, 2, 1 / 3, pytest.approx(1 / 3), 7, 1, 1, 0, 0, 0, 0, 0, 1, 1, 0.98, 1, False)
        ]
        assert select("* EXCLUDE (position, attempt, set_aside) FROM comparisons") == [
            (1, "a", "a", 2, 1, 3, 0, 0.5, 1.2)
        ]
        assert select(
            "skill, level, injected, probability, counted, success FROM assignments WHERE group_id = 'b'"
        ) == [("a", "task", False, 0, True, True), ("late", "step", True, 0.25, False, True)]
        assert select("episode, family, reserved FROM episodes WHERE success") == [
            ("a.0", "heat", None),
            ("b.0", "heat", "task"),
        ]
        assert select("evidence, exposure, utility, utility_se, mastery FROM statistics") == [
            (1, 6, 0.5, None, 1 / 3)
        ]
        assert select("skill, title, proposed FROM skills") == [
            ("a", "Title of a", 0),
            ("late", "Title of late", 1),
        ]


def test_events_are_those_that_replay_events_lists(story):
    expected = [
        {key: event[key] for key in ("position", "step", "kind", "data")}
        for event in as_json("replay", "events", story)
    ]
    assert as_json("replay", "sql", story, "SELECT position, step, kind, data FROM events") == expected


def test_every_fate_is_counted_and_explained(story):
    with connect(story) as connection:
        statuses = dict(connection.execute("SELECT skill, status FROM skills").fetchall())
        [totals] = rows(connection, "SELECT sum(COLUMNS('^(rejected|removed|retired|evicted)$')) FROM steps")
        [removal] = rows(connection, "FROM transitions WHERE to_status = 'removed'")
        tasks = connection.execute("SELECT DISTINCT task FROM episodes ORDER BY task").fetchall()
    assert statuses == {fate: fate for fate in ("removed", "retired", "evicted")} | {
        "good": "active",
        "young": "incubating",
        "capped": "rejected",
        "copy": "rejected",
    }
    assert totals == {"rejected": 2, "removed": 1, "retired": 1, "evicted": 1}
    assert removal["conditions"] == as_json("replay", "why", story, "removed")["exit"]["conditions"]
    assert (removal["from_status"], removal["rule"]) == ("active", "harm (Eq. 11)")
    assert tasks == [("heat the egg",), ("other",)]


def test_figures_and_statuses_are_the_librarys_at_every_step(tmp_path):
    run, settings = tmp_path / "run", Settings(discount=0.8, min_evidence=4, capacity=3)
    records = [each | {"step": each["step"] + 12 * (each["step"] > 20)} for each in random_log(27)]
    ingest(run, write_log(tmp_path / "log", records), rules="paper", settings=settings)
    with connect(run) as connection:
        transitions, statistics = rows(connection, "FROM transitions"), rows(connection, "FROM statistics")
        skills = rows(connection, "FROM skills WHERE admitted IS NOT NULL")
    assert {"no recent evidence", "new evidence", "harm (Eq. 11)"} <= {row["rule"] for row in transitions}
    figures = ("evidence", "exposure", "utility", "utility_se", "mastery", "mastery_se")
    for step in range(library(run).step + 1):
        state = {skill["id"]: skill for skill in as_json("replay", "state", run, "--step", step)["skills"]}
        statuses = {row["skill"]: row["to_status"] for row in transitions if row["step"] <= step}
        assert {name: status for name, status in statuses.items() if status != "rejected"} == {
            name: skill["status"] for name, skill in state.items()
        }
        for row in (row for row in statistics if row["step"] == step):
            assert [row[key] for key in figures] == [state[row["skill"]][key] for key in figures]
    fields = (*figures, "status", "admitted", "exited", "level", "family", "title", "principle")
    assert {row["skill"]: [row[key] for key in fields] for row in skills} == {
        name: [skill[key] for key in fields] for name, skill in state.items()
    }


def test_evaluations_acts_and_settings(tmp_path):
    with open_ledger(tmp_path, confidence=3) as ledger:
        ledger.import_skills([candidate("good")], author="tests", reason="to start with")
        play(ledger)
        ledger.close_step()
        episode = ledger.start_evaluation("heat the egg", "assisted", family="heat", task_id="e1")
        ledger.task_skills([episode])
        episode.finish(True)
        ledger.record_evaluation([episode], "test")
    for act in ("quarantine", "release"):
        submit(tmp_path, Request(act=act, skill="good", author="tests", reason="a doubt"))
    with connect(tmp_path) as connection:
        assert connection.execute("SELECT * EXCLUDE (position) FROM evaluations").fetchall() == [
            (1, "assisted", "test", "e1", "heat", True, 1, ["good"], None, None, 0, None, None, 1, False)
        ]
        assert connection.execute("SELECT step, to_status, rule FROM transitions OFFSET 1").fetchall() == [
            (1, "quarantined", "quarantine"),
            (1, "incubating", "release"),
        ]
        [settings] = rows(connection, "FROM settings")
    assert settings.items() >= Settings(min_similarity=0.3, confidence=3).model_dump().items()


def test_steps_that_were_set_aside_are_left_out_unless_asked_for(run):
    with open_ledger(run) as ledger:
        for name in ("kept", "lost"):
            play(ledger, groups=1)
            ledger.close_step([candidate(name)])
        play(ledger, groups=1)
        ledger.rewind(1, "a test")
        play(ledger, groups=2)
        ledger.close_step()
    query = "SELECT step, attempt, set_aside, count(*) FROM episodes GROUP BY ALL ORDER BY ALL"
    with connect(run) as counting, connect(run, set_aside=True) as every:
        assert counting.execute(query).fetchall() == [(1, 1, False, 8), (2, 2, False, 16)]
        assert every.execute(query).fetchall() == [
            *[(1, 1, False, 8), (2, 1, True, 8)],
            *[(2, 2, False, 16), (3, 1, True, 8)],
        ]
        assert counting.execute("SELECT skill FROM skills").fetchall() == [("kept",)]
        assert every.execute("SELECT status FROM skills").fetchall() == [("incubating",), ("set aside",)]
    assert len(as_json("replay", "sql", run, "FROM steps", "--set-aside")) == 3


def test_every_view_and_column_is_described(story):
    views = {view["view"]: view for view in as_json("replay", "views", story)}
    with connect(story) as connection:
        assert views.keys() == {name for (name,) in connection.execute("SHOW TABLES").fetchall()}
    for name, view in views.items():
        assert VIEWS[name].meanings.keys() <= view["columns"].keys() == view["meanings"].keys()
        assert all(each.endswith(".") for each in (view["description"], *view["meanings"].values()))
    assert views["settings"]["meanings"]["approval"] == "A setting of the rules."
    assert views["assignments"]["meanings"]["score"] != views["episodes"]["meanings"]["score"]
    assert "steps (6 rows) One row per closed step, from 1. Columns: step," in replay_text("views", story)
    assert "closed_at TIMESTAMP The time of its closing, in UTC." in replay_text("views", story, "steps")
    assert "Did you mean 'steps'?" in cli("replay", "views", story, "step").err


def test_the_examples_in_the_docs_run(story, edits, capsys):
    queries = re.findall(r"```sql\n(.*?)```", DOCS, re.DOTALL)
    with connect(story) as paper, connect(edits) as with_transcripts:
        assert len(queries) == 5
        assert all(rows(paper, query) or rows(with_transcripts, query) for query in queries)
    [program] = re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)
    exec(program.replace("runs/demo", str(story)))
    assert capsys.readouterr().out.startswith("[('good', ")


def test_json_has_no_nan_and_loses_no_column(story):
    query = "SELECT 'nan'::DOUBLE AS a, [1 / 0] AS a, 1.5 AS b, DATE '2020-01-02' AS c, sum(1) AS d; -- done"
    assert as_json("replay", "sql", story, query) == [
        {"a": None, "a_1": [None], "b": 1.5, "c": "2020-01-02", "d": 1}
    ]
    assert as_json("replay", "sql", story, "FROM skills WHERE false") == []


def test_a_table_says_when_it_is_cut_short(story, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(b"SELECT 1 / 3 third, NULL AS nothing, 'x' AS text"))
    )
    assert cli("replay", "sql", story, "-").out == "third     nothing  text\n0.333333           x\n(1 row)\n"
    *_, last, footer = cli("replay", "sql", story, "FROM range(5000)").out.splitlines()
    assert (last, footer[:20]) == ("999", "The first 1,000 rows")


def test_skill_text_stays_text(hostile, tmp_path):
    query = 'SELECT title, principle, -1.5 AS "@n" FROM skills'
    assert all(map(str.isprintable, cli("replay", "sql", hostile, query).out.split("\n")))
    assert list(csv.reader(io.StringIO(cli("replay", "sql", hostile, query, "--format", "csv").out))) == [
        ["title", "principle", "'@n"],
        ["'=HYPERLINK(\"x\")\\x1b[2J\\u202e, it's\\r\n<b>é</b>", "'-1+1", "-1.5"],
    ]
    assert as_json("replay", "sql", hostile, query)[0]["title"] == HOSTILE
    assert cli("replay", "sql", hostile, query, "--out", tmp_path / "it's.parquet") == (0, "", "")
    assert duckdb.read_parquet(str(tmp_path / "it's.parquet")).fetchall()[0][0] == HOSTILE


def test_the_export_holds_the_views(story, tmp_path):
    for _ in ("into a new folder", "over the earlier export"):
        exported = as_json("replay", "views", story, "--export", tmp_path / "tables")
    assert sorted(path.name for path in tmp_path.rglob("*")) == sorted(
        ["tables", *(f"{v}.parquet" for v in VIEWS)]
    )
    with connect(story) as ours, duckdb.connect() as theirs:
        for each in exported:
            assert rows(theirs, f"FROM '{each['file']}'") == rows(ours, f"FROM {each['view']}")


@pytest.mark.parametrize("form", ["table", "json", "csv", "parquet"])
def test_a_query_that_fails_midway_writes_nothing(story, tmp_path, form):
    query = "SELECT if(range < 900, range, error('too far')) FROM range(1000)"
    (out := tmp_path / "result").write_text("earlier")
    result = cli("replay", "sql", story, query, "--format", form, "--out", out)
    assert (result.status, result.out, "too far" in result.err) == (2, "", True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["SELEC 1"], 'syntax error at or near "SELEC"'),
        (["FROM skils"], "There is no view 'skils'. Did you mean 'skills'?"),
        (["FROM zzz"], "There are: events, steps, skills"),
        (["SELECT utilty FROM skills"], "There is no column 'utilty' here. Did you mean 'utility'?"),
        (["SELECT s.titel FROM skills s"], "There is no column 'titel' here. Did you mean 'title'?"),
        (["FROM steps JOIN episodes USING (stp)"], "There is no column 'stp' here. Did you mean 'step'?"),
        (["SELECT skill, count(*) FROM skills"], "must appear in the GROUP BY"),
        (["SELECT avgg(step) FROM steps"], 'Did you mean "avg"?'),
        (["SELECT title::INTEGER FROM skills"], "Could not convert"),
        (["SELECT '\udcff'"], "not UTF-8"),
        ([" "], "one SQL statement, not 0"),
        (["SELECT 1; SELECT 2"], "one SQL statement, not 2"),
        (["DELETE FROM skills"], "DELETE is not allowed"),
        (["COPY skills TO 'skills.csv'"], "COPY is not allowed"),
        (["FROM 'skills.csv'"], "out of reach"),
        (["SELECT 1", "--format", "parquet"], "add --out FILE"),
        (["SELECT 1", "--format", "csv", "--json"], "contradicts"),
        (["SELECT 1", "--out", "missing/result.csv"], "Cannot write in"),
        (["SELECT 1", "--out", "."], "it is a folder"),
    ],
)
def test_bad_input_gets_one_clear_line(story, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli("replay", "sql", story, *arguments)
    assert (status, out, err.count("\n"), list(tmp_path.iterdir())) == (2, "", 1, [])
    assert words in err


def test_ctrl_c_stops_an_endless_query_and_leaves_nothing(story, tmp_path, monkeypatch):
    def write(query, file, write_json=WRITERS["json"]):
        threading.Timer(0.3, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        write_json(query, file)

    monkeypatch.setitem(WRITERS, "json", write)
    query = "SELECT max(hash(range)) FROM range(10_000_000_000)"
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    result = cli("replay", "sql", story, query, "--out", tmp_path / "result.json")
    signal.signal(signal.SIGINT, before)
    assert (result.status, list(tmp_path.iterdir())) == (130, [])


def test_a_missing_run_is_not_created(tmp_path):
    for arguments in (["sql", "SELECT 1"], ["audit"], ["views", "--export", tmp_path / "tables"]):
        result = cli("replay", arguments[0], tmp_path / "missing", *arguments[1:])
        assert (result.status, result.err) == (2, f"replay: There is no ledger at {tmp_path / 'missing'}.\n")
    assert not list(tmp_path.iterdir())


def test_a_connection_changes_no_file_and_reads_none(story, tmp_path):
    ledger = story / "ledger.sqlite"
    assert "part of the ledger" in cli("replay", "sql", story, "SELECT 1", "--out", ledger).err
    with connect(story) as connection:
        [(attached,)] = connection.execute("SELECT path FROM duckdb_databases() WHERE readonly").fetchall()
        files = [ledger, *filter(Path.is_file, cache_folder().iterdir())]
        before = [file.read_bytes() for file in files]
        for statement in [
            *(f"COPY skills TO '{file}' (FORMAT csv)" for file in (*files, attached, f"{attached}.wal")),
            f"ATTACH '{tmp_path / 'other.duckdb'}'",
            f"EXPORT DATABASE '{tmp_path}'",
            f"FROM read_blob('{ledger}')",
            "DELETE FROM cache.assignments",
            "SET enable_external_access = true",
            "SET autoload_known_extensions = true",
        ]:
            with pytest.raises(duckdb.Error):
                connection.execute(statement).fetchall()
        connection.execute("CREATE TABLE mine AS FROM skills")
    assert len(files) > 1 and [file.read_bytes() for file in files] == before
    assert not list(tmp_path.iterdir()) and not Path(attached).parent.exists()


def test_a_result_goes_through_a_link_and_never_replaces_one(story, tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "real.csv")
    assert cli("replay", "sql", story, "SELECT 'a\u00a0b' AS x", "--out", tmp_path / "link.csv").status == 0
    assert (tmp_path / "link.csv").is_symlink() and (tmp_path / "real.csv").read_text() == "x\na\u00a0b\n"

    reader, writer = os.pipe()
    with os.fdopen(reader), os.fdopen(writer, "w"):
        (tmp_path / "pipe.csv").symlink_to(f"/dev/fd/{writer}")
        assert (
            "not a regular file"
            in cli("replay", "sql", story, "SELECT 1", "--out", tmp_path / "pipe.csv").err
        )
    assert "give --format" in cli("replay", "sql", story, "SELECT 1", "--out", tmp_path / "all.tsv").err
