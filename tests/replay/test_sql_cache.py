"""The cache is only a cache: whatever happens to it or to the ledger, the answer is that of a fresh read."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from ledger.state.history import History
from ledger.storage import schema
from ledger.storage.location import locate
from replay.sql import cache as cache_module
from replay.sql import connect, projection
from replay.sql.reference import VIEWS
from tests.replay.forging import EVENT, execute, unguard
from tests.support import as_json, candidate, cli, command, database, open_ledger, play


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "skill-ledger"


def write(run, steps=2, name="good"):
    with open_ledger(run) as ledger:
        ledger.import_skills([candidate(name)], author="tests", reason="to start with")
        for _ in range(steps):
            play(ledger, groups=1)
            ledger.close_step()
    return run


def tamper(run, statement):
    unguard(run)
    execute(run, sa.text(statement))


def everything(run, **options):
    with connect(run, set_aside=True, **options) as connection:
        return {view: connection.execute(f"FROM {view}").fetchall() for view in VIEWS}


def test_refreshing_after_each_kind_of_commit_equals_one_read(run, monkeypatch):
    with open_ledger(run, discount=0.5, min_evidence=2) as ledger:
        ledger.import_skills([candidate("good")], author="tests", reason="to start with")
        for act in [
            lambda: play(ledger),
            lambda: ledger.close_step([candidate("lost")]),
            ledger.close_step,
            ledger.close_step,
            lambda: play(ledger, groups=1),
            lambda: ledger.rewind(1, "a test"),
            lambda: (
                ledger.close_step(),
                ledger.close_step(),
                ledger.rewind(2, "again"),
                ledger.close_step(),
            ),
        ]:
            act()
            refreshed = everything(run)
    lapses = [row[0] for row in refreshed["transitions"] if "no recent evidence" in row]
    assert lapses == [3, 3, 3]
    assert refreshed == everything(run, rebuild=True)
    monkeypatch.setattr(projection, "_BATCH_EVENTS", 1)
    assert refreshed == everything(run, rebuild=True)


def test_only_new_episodes_are_decoded(run, monkeypatch):
    write(run, steps=3)
    everything(run)
    steps_read, recorded = set(), History.recorded

    def watched(*arguments, **options):
        found = list(recorded(*arguments, **options))
        steps_read.update(step for _, step, event in found if event.kind == "finished")
        return iter(found)

    with open_ledger(run) as ledger:
        play(ledger, groups=1)
        ledger.close_step()
    monkeypatch.setattr(History, "recorded", watched)
    assert (len(everything(run)["steps"]), steps_read) == (4, {4})
    steps_read.clear()
    assert (len(everything(run)["steps"]), steps_read) == (4, set())


def flip_bytes(file, other):
    content = bytearray(file.read_bytes())
    content[20_000::50_000] = bytes(byte ^ 1 for byte in content[20_000::50_000])
    file.write_bytes(content)


def pass_off(file, other):
    """Another run's file, under a name that is right for this run and for its checksum."""
    file.unlink()
    other.rename(file.with_name(f"{file.name.split('-')[0]}-{other.name.split('-')[1]}"))


@pytest.mark.parametrize(
    "harm",
    [
        flip_bytes,
        pass_off,
        lambda file, _: os.truncate(file, 20_000),
        lambda file, other: other.replace(file),
    ],
)
def test_a_damaged_or_foreign_cache_changes_no_answer(tmp_path, cache, harm):
    connect(write(tmp_path / "other", steps=1, name="other")).close()
    [other] = cache.iterdir()
    expected = everything(run := write(tmp_path / "run"))
    [file] = set(cache.iterdir()) - {other}
    harm(file, other)
    assert everything(run) == expected
    assert len(list(cache.glob(f"{file.name.split('-')[0]}*"))) == 1


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_ledger_replaced_at_the_same_path(tmp_path, steps):
    connect(run := write(tmp_path / "run")).close()
    shutil.rmtree(run)
    write(run, steps, name="other")
    assert as_json("replay", "sql", run, "SELECT skill, exposure FROM skills") == [
        {"skill": "other", "exposure": 8 * steps}
    ]


@pytest.mark.parametrize("grows", [False, True])
def test_an_edited_old_event_shows_at_once_and_fails_every_audit(run, grows, caplog):
    query, won = "SELECT DISTINCT score FROM episodes WHERE step = 1 ORDER BY ALL", '"success":true'
    assert as_json("replay", "sql", write(run), query) == [{"score": 0}, {"score": 1}]
    if grows:
        with open_ledger(run) as ledger:
            ledger.close_step()
    unguard(run)
    edit = schema.events.update().where(EVENT.kind == "finished")
    execute(run, edit.values(data=sa.func.replace(EVENT.data, won, '"score":0.5')))
    assert as_json("replay", "sql", run, query) == [{"score": 0}, {"score": 0.5}]
    assert "does not match its hashes" in caplog.text
    status, out, _ = cli("replay", "audit", run, "--only", "starved", "--json")
    assert (status, json.loads(out)[0]["name"], json.loads(out)[0]["status"]) == (1, "chain", "failed")

    execute(run, edit.values(data=sa.func.replace(EVENT.data, '"score":0.5', won)))
    assert as_json("replay", "sql", run, query) == [{"score": 0}, {"score": 1}]
    assert as_json("replay", "audit", run, "--only", "chain")[0]["status"] == "passed"


@pytest.mark.parametrize(
    "damage",
    ["DELETE FROM events WHERE kind = 'finished'", "UPDATE events SET data = '{' WHERE kind = 'assigned'"],
)
def test_a_damaged_ledger_gets_one_line_and_no_cache(tmp_path, cache, damage):
    tamper(run := write(tmp_path / "run"), damage)
    status, _, err = cli("replay", "audit", run)
    assert (status, err.count("\n"), "replay verify" in err, list(cache.iterdir())) == (2, 1, True, [])


def test_erased_text_is_gone_and_no_text_or_password_is_kept(run, cache):
    query = "SELECT DISTINCT principle, task FROM skills, episodes"
    secrets = {"principle": "good-first good-then good-last", "task": "heat the egg"}
    assert as_json("replay", "sql", write(run), query) == [secrets]
    with connect(run) as connection:
        tables = connection.execute("SELECT table_name FROM duckdb_tables() WHERE database_name = 'cache'")
        kept = str([connection.execute(f"FROM cache.{name}").fetchall() for (name,) in tables.fetchall()])
    kept += str(list(cache.iterdir()))
    assert "'good'" in kept
    assert not [each for each in (*secrets.values(), locate(run).url.password) if each and each in kept]
    with database(run) as connection:
        connection.execute(sa.text("UPDATE texts SET salt = NULL, content = NULL"))
    assert as_json("replay", "sql", run, query) == [{"principle": None, "task": None}]


def test_neither_the_runs_folder_nor_the_cache_folder_need_be_written(tmp_path, cache):
    run = write(tmp_path / "run")
    cache.parent.write_text("a file where the folder should be")
    before = {path: path.stat().st_mtime_ns for path in (run, *run.iterdir())}
    for path in before:
        path.chmod(0o555)
    assert len(as_json("replay", "sql", run / "ledger.sqlite", "FROM steps")) == 2
    assert {path: path.stat().st_mtime_ns for path in (run, *run.iterdir())} == before


@pytest.mark.parametrize("limit", ["MAX_RUNS", "MAX_BYTES"])
def test_the_least_recently_used_runs_are_dropped(tmp_path, cache, monkeypatch, limit):
    first, second, third = (write(tmp_path / name, steps=1) for name in "abc")
    connect(first).close()
    [kept] = cache.iterdir()
    monkeypatch.setattr(cache_module, limit, {"MAX_RUNS": 2, "MAX_BYTES": 2.5 * kept.stat().st_size}[limit])
    (abandoned := cache / "killed.work").mkdir()
    os.utime(abandoned, (0, 0))
    for run in (second, first, third):
        connect(run).close()
    assert len(list(cache.iterdir())) == 2 and kept.exists()


def test_readers_beside_a_writer_see_whole_steps(run):
    query = "SELECT count(*) = 16 * any_value(last_step) AS whole FROM episodes, settings"
    with open_ledger(run) as ledger, ThreadPoolExecutor() as threads:
        play(ledger, groups=2)
        ledger.close_step([candidate("good")])
        play(ledger, groups=1)
        earlier = connect(run)
        process = subprocess.Popen(command("replay", "sql", run, query, "--json"), stdout=subprocess.PIPE)
        readers = [threads.submit(everything, run) for _ in range(2)]
        while ledger.step < 3 or (process.poll() is None and ledger.step < 100):
            play(ledger, groups=1)
            ledger.close_step()
            play(ledger, groups=1)
        assert (process.communicate()[0], process.returncode) == (b'[{"whole": true}]\n', 0)
        for seen in (reader.result() for reader in readers):
            assert len(seen["episodes"]) == 16 * len(seen["steps"]) > 0
        assert len(everything(run)["episodes"]) == 16 * ledger.step
    assert earlier.execute("SELECT count(*) FROM episodes").fetchall() == [(16,)]
