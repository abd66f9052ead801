"""Writes tasks of our own, on AppWorld's real apps, to $APPWORLD_ROOT/data. Run it with AppWorld's Python."""

import gc
import json
import os
import sqlite3
from pathlib import Path

from appworld.apps import get_all_apps
from appworld.collections.api_docs import ApiDocCollection
from appworld.collections.models import ModelCollection
from appworld.common.constants import DB_VERSION
from sqlalchemy import engine, event

DATA = Path(os.environ["APPWORLD_ROOT"]) / "data"
OWNER = {
    "first_name": "Ines",
    "last_name": "Varga",
    "email": "ines@example.com",
    "phone_number": "5550100200",
}
PASSWORD = "heron-52"
SIGNATURE = "def evaluate(test, public_data, private_data, main_user, models, ground_truth_answer):\n"
SIZES = ("difficulty", "num_apps", "num_apis", "num_solution_code_lines")
CHECKS = {
    "titles": "test.case([row.title for row in models.end.simple_note.Note.all()], '==', public_data.titles)",
    "answer": "test.answer(models.end.supervisor.Task.all()[0].answer, ground_truth_answer)",
}


@event.listens_for(engine.Engine, "connect")
def never_wait_for_the_disk(connection, _):
    connection.execute("PRAGMA synchronous = OFF")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if path.suffix != ".json" else json.dumps(content))


def write_world():
    (DATA / "base_dbs").mkdir(parents=True)
    world = ModelCollection.load(
        to_db_home_path=str(DATA / "base_dbs"), load_apps=get_all_apps(), create_db=True
    )
    person = {**OWNER, "birthday": "1984-03-09", "sex": "female"}
    world.admin.MainUser.create(**person).save()
    world.supervisor.Supervisor.create(**person).save()
    world.supervisor.AccountPassword.create(
        supervisor_id=1, account_name="simple_note", password=PASSWORD
    ).save()
    account = {key: OWNER[key] for key in ("first_name", "last_name", "email")}
    world.simple_note.User.create(**account, password=PASSWORD, verified=True).save()
    manuals = json.loads(json.dumps(ApiDocCollection.build(tuple(get_all_apps(skip_admin=True)))))
    for app, pages in manuals.items():
        for page in pages.values():
            page["canary_string"] = ""
        write(DATA / "api_docs" / "standard" / f"{app}.json", pages)
    write_api_table(page for pages in manuals.values() for page in pages.values())


def write_api_table(pages):
    """AppWorld's own models take seconds to save these rows one by one."""
    columns = ("app_name", "api_name", "path", "method", "description", "parameters", "response_schemas")
    rows = [
        [page[key] for key in columns[:5]] + [json.dumps(page[key]) for key in columns[5:]] for page in pages
    ]
    with sqlite3.connect(DATA / "base_dbs" / "api_docs.db") as database:
        names = ", ".join(["app_name_", *columns[1:]])
        database.executemany(f"INSERT INTO api_docs ({names}) VALUES (?, ?, ?, ?, ?, ?, ?)", rows)


def write_task(name, instruction, *, titles=(), answer=None, ending=""):
    folder = DATA / "tasks" / name
    world = ModelCollection.load(
        to_db_home_path=f":memory:{name}", from_db_home_path=str(DATA / "base_dbs"), load_apps=get_all_apps()
    )
    world.supervisor.Task.create(supervisor_id=1, instruction=instruction).save()
    world.save(str(folder / "dbs"), format="changes", delete_if_exists=True)
    labels = list(CHECKS) if answer else ["titles"]
    tests = "".join(f"    with test({label!r}):\n        {CHECKS[label]}\n" for label in labels)
    files = {
        "specs.json": {
            "instruction": instruction,
            "supervisor": OWNER,
            "datetime": "2023-02-14T09:30:00",
            "db_version": DB_VERSION,
        },
        "ground_truth/evaluation.py": f"{SIGNATURE}{tests}    {ending}\n",
        "ground_truth/test_data.json": [{"requirement": label, "label": "no_op_fail"} for label in labels],
        "ground_truth/metadata.json": {"mode": "minimal", **dict.fromkeys(SIZES, 1)},
        "ground_truth/public_data.json": {"titles": titles},
        "ground_truth/private_data.json": {},
        "ground_truth/answer.json": answer,
    }
    for file, content in files.items():
        write(folder / file, content)


gc.disable()  # The process is short, and collecting would slow it.
write_world()
write_task("note_1", "Start a note called Seeds.", titles=["Seeds"])
write_task("note_2", "Start a note called Tools.", titles=["Tools"])
write_task("ask_1", "What is my Simple Note password?", answer=PASSWORD)
write_task(
    "broken_1", "Nothing can judge this.", answer=PASSWORD, ending="raise KeyError(ground_truth_answer)"
)
write(DATA / "datasets" / "train.txt", "note_1\nnote_2\nask_1\nbroken_1\n")
