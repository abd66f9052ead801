"""The client, a service that fails it, and the examples."""

import asyncio
import json
import os
import resource
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import psutil
import pytest
import sqlalchemy as sa
import urllib3

from ledger import AsyncClient, Client, Halted, LedgerError, skill_section
from ledger.client import bodies
from ledger.service.limits import Limits
from ledger.service.served import ServedLedger
from ledger.service.service import Service
from tests.service.serving import SECRET, TOKENS, eventually, stocked
from tests.support import ROOT, assert_verifies, candidate, cli, database, events, library

TOKEN = TOKENS["LEDGER_TOKEN"]
EXAMPLES = ROOT / "examples" / "service"


def serve_one(client, name):
    with client.playing(client.start_episode("My parcel is late.", id=name)) as episode:
        episode.finish("order number" in client.prompt(episode))
    return episode


def ended(run, kind, prefix):
    return [each for each in events(run, kind) if each.episode.startswith(prefix)]


@contextmanager
def losing_replies(service):
    """A proxy that passes each request for skills on and then hangs, and fails all others."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if self.path != "/v1/outcomes":
                service.call(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                time.sleep(3)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def test_an_episode_whose_reply_was_lost_is_no_evidence_whoever_reports_it(service, caplog):
    with losing_replies(service) as url:
        cut_off = Client(url, token=TOKEN, deadline=0.2)
        episode = serve_one(cut_off, "lost")
        assert (episode.served, episode.prompt) == (False, "")
        eventually(lambda: ended(service.run, "handed_out", "lost"))
    assert not episode.recorded and "did not answer in time" in caplog.text
    with Client(service.url, token=TOKEN, deadline=30) as other:
        assert other.report("lost", True)
        other.close_step()
    [lost] = ended(service.run, "unfinished", "lost")
    assert (lost.cause, len(lost.assignments)) == ("unserved", 2) and not ended(
        service.run, "finished", "lost"
    )
    assert "unserved" in cli("replay", "audit", service.run).out
    assert_verifies(service.run)


def test_a_refused_outcome_is_logged_and_holds_no_other_up(service, caplog):
    with Client(service.url, token=TOKEN, deadline=30) as client:
        assert not client.report("never begun", True)
        with pytest.raises(KeyError), client.playing(client.start_episode("Late.", id="kept/raised")):
            raise KeyError
        assert serve_one(client, "kept/won").recorded
        client.start_episode("Late.", id="kept/open")
        with client.playing(client.start_episode("Another task.", id="kept/open")) as clash:
            assert clash.refused
        client.report("kept/open", True)
        client.close_step()
    assert '{"id": "never begun", "success": true}. No ungrouped episode has the id' in caplog.text
    assert [each.cause for each in ended(service.run, "unfinished", "kept")] == ["raised"]
    assert len(ended(service.run, "finished", "kept")) == 2


def test_the_async_client_has_the_same_words(service):
    async def serve(client, name):
        async with client.playing(await client.start_episode("Late.", id=name, retrieve=False)) as episode:
            [chosen] = await client.chosen_skills([episode], [["ask-first"]])
            prompt = await client.prompt(episode, "The customer waits.")
            [for_step] = await client.step_skills([episode], ["The customer still waits."])
            assert prompt == skill_section("step", for_step) and await client.task_skills([episode]) == [[]]
            episode.finish(score=len(chosen) / 2, metrics={"tokens": len(prompt)})
        assert episode.recorded
        return episode.injected

    async def main():
        async with AsyncClient(service.url, token=TOKEN, deadline=30) as client:
            assert await client.propose(candidate("stepwise", "step"))
            await client.close_step()
            assert "s3" in [each.id for each in await client.skills()]
            injected = await asyncio.gather(*(serve(client, f"async/../{number}") for number in range(24)))
            await client.close_step()
            return injected

    assert {name for each in asyncio.run(main()) for name in each} == {"ask-first", "s3"}
    finished = ended(service.run, "finished", "async")
    assert (len(finished), {each.score for each in finished}) == (24, {0, 0.5})


def test_a_call_that_is_cancelled_leaves_no_episode_awaited(service):
    async def main():
        starting = asyncio.create_task(client.start_group("Late.", id="cancelled", size=2))
        await asyncio.sleep(0)
        starting.cancel()

    client = AsyncClient(service.url, token=TOKEN, deadline=30)
    asyncio.run(main())
    eventually(
        lambda: [each.outcome for each in ended(service.run, "reported", "cancelled")] == ["unserved"] * 2
    )


def test_an_outcome_waits_out_a_restart(tmp_path, serve):
    service = serve(run := stocked(tmp_path / "run"))
    with Client(service.url, token=TOKEN, deadline=30, report_deadline=120) as client:
        before = client.start_episode("My parcel is late.", id="before")
        service.process.kill()
        service.process.wait()
        with ThreadPoolExecutor(1) as pool:
            reporting = pool.submit(client.report, before.id, True)
            assert not serve_one(client, "during").served and not reporting.done()
            with pytest.raises(Halted, match="cannot be reached"):
                client.skills()
            serve(run, "--port", service.port)
            assert reporting.result()
        assert client.start_episode("My parcel is late.", id="before").prompt == before.prompt
        client.close_step()
    assert [each.episode for each in events(run, "finished")] == ["before"]
    assert_verifies(run)


def test_a_full_disk_is_told_to_the_caller_and_holds_it_up_once(tmp_path, serve, monkeypatch, caplog):
    service = serve(run := stocked(tmp_path / "run"), stderr=subprocess.PIPE)
    with Client(service.url, token=TOKEN, deadline=30, report_deadline=0.3) as client:
        process = psutil.Process(service.process.pid)
        with client.playing(client.start_episode("My parcel is late.", id="before")) as episode:
            process.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
            episode.finish(True)
        assert not episode.recorded and 'did not confirm {"id": "before"' in caplog.text
        monkeypatch.delattr("ledger.client.client._RETRY_PAUSE")  # so that another try would raise
        assert not client.record([episode]) and not serve_one(client, "during").served
        assert service.request("/health").status == 200
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        eventually(lambda: client.record([episode]))
        client.close_step()
    service.stop()
    assert b"full or failing" in service.process.stderr.read()
    assert [each.episode for each in events(run, "finished")] == ["before"]
    assert_verifies(run)


def test_a_second_instance_takes_over_and_outlasts_the_loss_of_its_connections(postgres_url, serve):
    first = serve(run := stocked(f"{postgres_url}?run=first"))
    with Client(first.url, token=TOKEN, deadline=30) as client:
        serve_one(client, "first")
    second = serve(run)
    assert [each.request("/ready").status for each in (first, second)] == [200, 503]
    with Client([second.url, first.url], token=TOKEN, deadline=30) as client:
        assert serve_one(client, "found").served
        first.process.kill()
        eventually(lambda: second.request("/ready").status == 200)
        episode = client.start_episode("My parcel is late.", id="second")
        with database(run) as connection:
            others = "datname = current_database() AND pid <> pg_backend_pid()"
            connection.execute(
                sa.text(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
            )
        assert client.report(episode.id, True)
        client.close_step()
    assert [each.episode for each in events(run, "finished")] == ["first", "found", "second"]
    assert_verifies(run)


def test_a_request_that_meets_a_closing_ledger_may_be_sent_again(tmp_path):
    ledger = ServedLedger(str(stocked(tmp_path)), Limits(), embedder=None)
    service, reporting = Service(lambda: ledger, ledger), ledger.reporting

    def losing_the_connection(name, ending):
        return lambda batch: (ledger._writer.close(), reporting(name, ending)(batch))

    async def main():
        async with service.running():
            ledger.reporting = losing_the_connection
            return await service.report([("a", bodies.EpisodeEnding(success=True))])

    assert [type(each) for each in asyncio.run(main())] == [Halted]


def test_the_examples_run(tmp_path, serve):
    service = serve(run := stocked(tmp_path / "run"))
    environment = os.environ | {"LEDGER_URL": service.url, "LEDGER_TOKEN": TOKEN}

    def printed(*command):
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        assert not result.stderr
        return result.stdout

    assert "of 64 tickets, and closed step 1" in printed("node", EXAMPLES / "agent.mjs")
    assert "Step 5: " in printed(sys.executable, EXAMPLES / "rollouts.py")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = (
            f"--workers 3 --preload --no-control-socket --bind fd://{listener.fileno()} --chdir {EXAMPLES}"
        )
        command = [sys.executable, "-m", "gunicorn", *options.split(), "web_app:app"]
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()]) as gunicorn:

            def ticket(number):
                url = f"http://127.0.0.1:{listener.getsockname()[1]}/tickets/{number}"
                reply = urllib3.request("POST", url, body="My parcel is late.", timeout=60).data
                urllib3.request(
                    "POST", f"{url}/solved", body="yes" if b"order" in reply else "no", timeout=60
                )

            try:
                with ThreadPoolExecutor(6) as pool:
                    list(pool.map(ticket, range(45)))
            finally:
                gunicorn.terminate()
    service.call("/v1/steps", {})
    # On a busy machine, a request may miss the default deadline.
    unserved = [each for each in events(run, "unfinished") if each.cause == "unserved"]
    assert library(run).episodes + len(unserved) == 64 + 4 * 6 * 8 + 45 and len(unserved) < 20
    assert_verifies(run)


def test_a_key_in_an_id_stays_out_of_the_log(service, caplog):
    with Client(service.url, token=TOKEN, deadline=30) as client:
        assert not client.start_episode("Late.", id=SECRET).served
        assert not client.report(SECRET, True)
    assert "did not confirm" in caplog.text and "Zq8vT3xw" not in caplog.text


def test_a_worker_that_outlives_its_main_thread_and_is_then_killed_loses_nothing(service):
    program = f"""
import os, threading
from ledger import Client

def serve(client):
    threading.main_thread().join()
    client.start_episode("Late.", id="killed/for later")
    with client.playing(client.start_episode("Late.", id="killed/at once")) as episode:
        episode.finish(True)
    os.kill(os.getpid(), 9)

threading.Thread(target=serve, args=[Client("{service.url}", token="{TOKEN}", deadline=30)]).start()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert (result.returncode, result.stderr) == (-9, "")
    service.call("/v1/episodes/killed/for later/outcome", {"success": False})
    service.call("/v1/steps", {})
    assert [each.success for each in ended(service.run, "finished", "killed")] == [False, True]


def test_a_reward_alone_is_refused_and_gives_no_episode_up(service):
    with Client(service.url, token=TOKEN) as client, pytest.raises(LedgerError, match="a success, a score"):
        client.report("rewarded", reward=0.8)
