"""`replay summary`, `replay skills` and `replay diff`."""

import pytest

from tests.support import as_json, cli, open_ledger, play, replay_text, skill_line, write_log


def ids(skills):
    return [skill["id"] for skill in skills]


def test_a_summary_counts_every_fate_and_fits_one_screen(story):
    summary = as_json("replay", "summary", story)
    unmet = dict.fromkeys(["benched", "pending", "quarantined", "revised", "deleted"], 0)
    assert summary["counts"] == dict.fromkeys(summary["counts"], 1) | unmet | {"rejected": 2}
    assert (summary["steps"], summary["episodes"], summary["proposed"]) == (6, 6 * (10 * 8 + 3), 7)
    assert summary["unfinished_episodes"] == 6 * 3
    assert (ids(summary["most_helpful"]), ids(summary["most_harmful"])) == (["good"], ["removed"])
    assert "Of 7 skills proposed, the rules admitted 5, then removed 1" in replay_text("summary", story)
    assert cli("replay", "summary", story).out.count("\n") <= 30


def test_a_summary_gives_the_latest_evaluation_that_counts(tmp_path):
    with open_ledger(tmp_path) as ledger:
        for wins in (1, 2, 3):
            play(ledger, lambda titles: True)
            ledger.close_step()
            episodes = [ledger.start_evaluation("heat", "free") for _ in range(4)]
            for place, episode in enumerate(episodes):
                episode.finish(place < wins)
            ledger.record_evaluation(episodes, "seen")
        ledger.rewind(2, "a test")
    told = replay_text("summary", tmp_path)
    assert "after step 2, the policy won 50% of 4 episodes without skills" in told
    assert "No skill was proposed" in told and "steps set aside 1" in told


def test_a_summary_of_a_bank_with_no_episodes(tmp_path):
    as_json("ledger", "ingest", tmp_path / "run", write_log(tmp_path / "log", [skill_line("a")]))
    assert "No episode has been played yet" in replay_text("summary", tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "good removed retired evicted young"),
        (["--status", "Removed", "--status", "rejected"], "removed capped copy"),
        (["--level", "step"], "removed"),
        (["--family", "HEAT"], "good young"),
        (["--text", "EGG retired-then"], "retired"),
        (["--text", "%"], ""),
        (["--step", 1, "--status", "rejected"], "capped"),
        (["--sort", "status"], "good young retired removed evicted"),
        (["--sort", "title", "--reverse", "--top", 2], "young retired"),
        (["--sort", "family"], "retired evicted good young removed"),
        (["--sort", "utility", "--top", 1], "good"),
        (["--sort", "utility", "--reverse", "--top", 1], "removed"),
    ],
)
def test_the_listing_filters_and_sorts(options, expected, story):
    assert ids(as_json("replay", "skills", story, *options)) == expected.split()
    assert all(name in replay_text("skills", story, *options) for name in expected.split())


def test_a_shortened_listing_counts_all_that_fit(story):
    assert replay_text("skills", story, "--top", 2).endswith("The first 2 of 5 skills.")


def test_a_diff_names_what_came_went_and_changed(story):
    whole = as_json("replay", "diff", story, 0, 6)
    assert (ids(whole["admitted"]), ids(whole["changed"])) == (["evicted", "young"], ["good"])
    assert ids(whole["exited"]) == ["removed", "retired", "evicted"]
    assert (whole["changed"][0]["before"]["status"], whole["changed"][0]["status"]) == (
        "incubating",
        "active",
    )
    assert whole["baselines"]["hard"] == {"before": None, "after": 0}
    assert as_json("replay", "diff", story, 6, 0) == whole
    assert "incubating → active" in replay_text("diff", story, 0, 6)

    nothing = as_json("replay", "diff", story, 6, 6)
    assert not any(nothing[key] for key in ("admitted", "exited", "changed", "baselines"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["diff", 0, 7], "it has 0 to 6"),
        (["events", "--step", 9], "it has 0 to 6"),
        (["state", "--position", 99999], "There is no event 99999"),
        (["skills", "--family", "haet"], "Did you mean 'heat'"),
    ],
)
def test_a_bad_question_gets_one_line(arguments, cause, story):
    result = cli("replay", arguments[0], story, *arguments[1:])
    assert result.status == 2 and cause in result.err and result.err.count("\n") == 1
