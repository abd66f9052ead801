"""The page in browsers. Plotly takes seconds to load, so most tests share a tab."""

import json
import re
import shutil
from functools import cache
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright
from pytest import approx

from ledger import Ledger, Settings
from ledger.core.events import CostRecorded
from ledger.storage import schema
from tests.replay.browsing import CHROMIUM, FITS, Tab, firefox, needs_chromium, needs_firefox
from tests.replay.stories import MARKUP, ingest, write_edits
from tests.support import (
    WordEmbedder,
    as_json,
    candidate,
    database,
    episode_line,
    library,
    open_ledger,
    play,
    skill_line,
)

pytestmark = needs_chromium

WIDE, NARROW = {"width": 1280, "height": 720}, {"width": 390, "height": 720}
BARS = "document.querySelector('#figure-1 .chart').data.map(bars => [bars.x, bars.y])"
COMPARED = [[["with skills", "without skills"], [0.75, 0.25]], [["without skills"], [0.5]]]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def page_of(tmp_path_factory):
    @cache
    def page_of(run):
        as_json("replay", "report", run, "--out", file := tmp_path_factory.mktemp("page") / "report.html")
        return file.as_uri()

    return page_of


@pytest.fixture(scope="module")
def tab_of(browser, page_of):
    @cache
    def tab_of(run):
        tab = Tab(browser.new_page(offline=True, viewport=WIDE))
        tab.page.goto(page_of(run))
        return tab

    return tab_of


@pytest.fixture
def opened(tab_of):
    tabs = []

    def opened(run, address=""):
        tabs.append(tab := tab_of(run))
        tab.go(address)
        return tab

    yield opened
    for tab in tabs:
        problems = [*tab.problems]
        tab.problems.clear()
        assert problems == []


def evaluate(ledger, split, mode, outcomes, family="heat"):
    episodes = [ledger.start_evaluation("heat the egg", mode, family=family) for _ in outcomes]
    for episode, success in zip(episodes, outcomes, strict=True):
        episode.finish(success)
    ledger.record_evaluation(episodes, split)


@pytest.fixture(scope="module")
def story(story, tmp_path_factory):
    run = shutil.copytree(story, tmp_path_factory.mktemp("story") / "run")
    with open_ledger(run, capacity=2, admissions_per_step=1, min_evidence=8, selected=5) as ledger:
        evaluate(ledger, "seen", "assisted", [True, True, True, False])
        evaluate(ledger, "seen", "free", [True, False, False, False])
        evaluate(ledger, "unseen", "free", [True, False])
        ledger.record_cost(CostRecorded(seconds={"update": 1, "generation": 6}))
        ledger.record_cost(CostRecorded(seconds={"generation": 2, MARKUP: 1}))
    return run


@pytest.fixture(scope="module")
def comparison(story, tmp_path_factory):
    """The page of `replay compare --plot`, for a run whose label is markup."""
    run = shutil.copytree(story, tmp_path_factory.mktemp("comparison") / "run")
    settings = library(run).run.settings
    Ledger(run, embedder=WordEmbedder(), rules="paper", settings=settings, notes={"label": MARKUP}).close()
    as_json("replay", "compare", run, "--plot", file := run.with_suffix(".html"))
    return file.as_uri()


@pytest.fixture
def report(opened, story):
    return opened(story)


def test_the_figures_plot_the_run(report, story):
    def heights(section, name):
        return [trace["y"] for trace in report.traces(section, name)]

    assert heights("learning", "Skill-assisted") == [[0.75]]
    assert heights("learning", "Skill-free") == [[0.25], [0.5]]

    states = [as_json("replay", "state", story, "--step", step)["skills"] for step in range(7)]
    incubating = [sum(skill["status"] == "incubating" for skill in state) for state in states]
    assert heights("growth", "Incubating")[0] == incubating == heights("lifecycle", "Incubating")[0]
    assert heights("lifecycle", "Admitted") == [[3, 1, None, None, None, 1, None]]
    assert heights("lifecycle", "Rejected: over the cap") == [[None, 1, None, None, None, None, None]]
    assert heights("lifecycle", "Rejected: duplicate") == [[None, None, None, None, None, 1, None]]
    last = {skill["id"]: skill for skill in states[-1]}
    for name, fate in {"Removed as harmful": "removed", "Retired": "retired", "Evicted": "evicted"}.items():
        assert heights("lifecycle", name) == [
            [-1 if step == last[fate]["exited"] else None for step in range(7)]
        ]

    band, utility = report.traces("lives", "Utility")[:2]
    good = last["good"]
    assert utility["y"] == approx([None, *(state[0]["utility"] for state in states[1:])], abs=1e-6)
    edges = [y for x, y in zip(band["x"], band["y"], strict=True) if x == 6]
    assert edges == approx([good["utility"] + side * good["utility_se"] for side in (2, -2)], abs=1e-5)

    assert [trace["x"] for trace in report.traces("families", "Retirement")] == [[last["retired"]["exited"]]]
    assert heights("families", "Skill-free evaluation") == [[0.25]]
    report("#families-split").select_option("unseen")
    assert heights("families", "Skill-free evaluation") == [[0.5]]

    assert report.address == "families?split=unseen"
    plotted = [report.traces("time", name)[0]["y"] for name in ("generation 80%", "update 10%")]
    assert plotted == [[8], [1]] and not report("#time a").count()

    verdicts = [audit["verdict"] for audit in as_json("replay", "audit", story)]
    assert report("#audits summary p").all_text_contents() == verdicts


def test_the_slider_moves_the_plane_through_replay_state(report, story):
    assert set(report.markers()) == {"good", "removed", "retired", "evicted"}
    report("#plane-incubating").check()
    for step in range(6, -1, -1):
        skills = as_json("replay", "state", story, "--step", step)["skills"]
        height = {"task": "mastery", "step": "evidence"}
        assert report.markers() == {
            skill["id"]: approx((skill["utility"], skill[height[skill["level"]]]), abs=1e-6)
            for skill in skills
            if skill["evidence"]
        }
        assert report("#plane-shown").text_content() == f"{step} of 6"
        report("#plane-step").press("ArrowLeft")
    assert report.address == "plane?incubating=1&step=0"
    report.page.go_back()
    assert (report.address, report("#plane-shown").text_content()) == ("plane?incubating=1", "6 of 6")


def test_a_marker_of_an_earlier_step_leads_to_that_step(opened, story):
    report = opened(story, "plane?step=4&left=0")
    skill, *_ = report.markers()
    report.point_at(report("#plane .scatterlayer .point").first)
    report.page.mouse.down()
    report.page.mouse.up()
    then = as_json("replay", "why", story, skill, "--step", 4)
    figures = f"{then['evidence']} comparisons and a utility of {then['utility']:+.3f}"
    expect(report("#earlier")).to_contain_text(f"After step 4, it was active, with {figures}")
    assert report.address == f"skill/{skill}?step=4" and "the last step, 6" in report("#earlier").inner_text()


def test_filters_and_skills_have_links_and_back_returns_to_the_same_place(report):
    assert report.listed() == ["good", "young", "retired", "removed", "evicted", "capped", "copy"]
    report("#skills th button").get_by_text("Evidence").click()
    assert (
        report.listed()[0] == "good" and report("#skills th[aria-sort=descending]").inner_text() == "Evidence"
    )
    report("#search").press_sequentially("rejected")
    assert report.listed() == ["capped", "copy"]
    report("#level").select_option("step")
    assert (report.listed(), report.address) == (["copy"], "skills?sort=-evidence&search=rejected&level=step")
    place = report.page.evaluate("scrollY")

    report("#skills td a").press("Enter")
    expect(report("#skill h1")).to_be_focused()
    assert report.address == "skill/copy" and report.page.title().startswith("removed · run")
    assert "duplicate of removed" in report("#skill .verdict").inner_text() and report("#skills").is_hidden()
    report.page.go_back()
    expect(report("#skills td a")).to_be_focused()
    assert (report.listed(), report.page.evaluate("scrollY")) == (["copy"], place)
    for _ in range(2):
        report.page.go_back()
    assert (len(report.listed()), report("#search").input_value()) == (7, "")

    report.go("skills?search=removed")
    assert report.listed() == ["removed", "copy"]  # which has the text of the first
    report.go("skills?search=EGG+removed-first&status=active")
    assert (
        report("#skills .empty").inner_text() == "No skill matches." and report("#skills .empty").is_visible()
    )


def test_a_link_to_a_section_lands_there_although_figures_load_above_it(report):
    report.go("audits?status=removed")
    report.page.evaluate("history.replaceState(null, ''), scrollTo(0, 0)")
    report.page.reload()
    assert 0 <= report("#audits").bounding_box()["y"] < 60 and report.listed() == ["removed"]


@pytest.mark.parametrize(
    "address",
    ["skill/absent", "skill/%", "episode/1/g0.0", "episode", "constructor?step=x&page=-1&sort=name"],
)
def test_an_address_that_leads_nowhere_says_so_or_shows_the_report(address, opened, story):
    report = opened(story, address)
    assert report("article .empty:visible").count() == 1 or len(report.listed()) == 7


def test_the_policy_refuses_requests_and_other_scripts(report):
    refused = report("body").evaluate(
        """async (body) => {
            const refused = [];
            document.addEventListener("securitypolicyviolation", (e) => refused.push(e.effectiveDirective));
            body.append(Object.assign(document.createElement("script"), { text: "alert(1)" }));
            await fetch("data:,").catch(() => {});
            while (refused.length < 2) await new Promise(requestAnimationFrame);
            return refused.sort();
        }"""
    )
    assert refused == ["connect-src", "script-src-elem"]
    report.problems[:] = [each for each in report.problems if "Content Security Policy" not in str(each)]


def test_the_slider_keeps_the_zoom_and_the_legend(report):
    chart = report("#plane .chart")
    chart.locator(".legend .traces", has_text="Kept").locator(".legendtoggle").click()
    report.page.wait_for_function(
        "chart => chart.data.some(t => t.visible == 'legendonly')", arg=chart.element_handle()
    )
    box = chart.locator(".nsewdrag").first.bounding_box()
    report.page.mouse.move(box["x"] + 20, box["y"] + 20)
    report.page.mouse.down()
    report.page.mouse.move(box["x"] + 200, box["y"] + 200, steps=3)
    report.page.mouse.up()
    report.page.wait_for_function("chart => chart.layout.yaxis.range[0] > 0", arg=chart.element_handle())
    view = "chart => [chart.layout.yaxis.range, chart.data.filter(t => t.visible == 'legendonly').length]"
    before = chart.evaluate(view)
    report("#plane-step").press("ArrowLeft")
    assert report("#plane-shown").text_content() == "5 of 6" and chart.evaluate(view) == before


def test_a_narrow_dark_page_fits_switches_theme_and_saves_a_figure(report):
    def drawn(field):
        return set(report("#overview .chart").evaluate_all(f"all => all.map(chart => chart.layout.{field})"))

    assert report.violations() == []
    report.page.set_viewport_size(NARROW)
    report("#theme").click()
    assert drawn("paper_bgcolor") == {"rgba(20,23,28,1)"} and max(drawn("width")) < 390
    assert report.page.evaluate(FITS) and report.violations() == []
    assert all(each.bounding_box()["x"] < 390 for each in report("nav > *").all())
    with report.page.expect_download() as download:
        report("#growth .save").click()
    assert "Whole library" in "".join(ElementTree.parse(download.value.path()).getroot().itertext())
    report("#theme").click()
    report.page.set_viewport_size(WIDE)


def test_a_skills_page_has_its_verdict_versions_and_transcripts_and_all_is_text(opened, edits):
    report = opened(edits)
    assert report.page.title().startswith("<i>run") and report("#guarantee").text_content() == (
        library(edits).rules.guarantee
    )
    for section in ("families", "lives"):
        assert MARKUP[:12] in report(f"#{section} .chart").text_content()
    report.point_at(report("#plane .scatterlayer .point"))
    assert MARKUP[:35] in report("#plane .hovertext").text_content()
    report(".forest .helps a").click()
    assert report("#skill h1").text_content() == MARKUP and report("#skill .verdict").inner_text().startswith(
        "It helps. It changes success by +1.000"
    )
    assert report("#skill pre").nth(1).text_content() == as_json("replay", "why", edits, MARKUP)["principle"]
    low, high = as_json("replay", "why", edits, MARKUP)["interval"]
    assert report.traces("skill-life", "Effect, with its interval")[0]["y"][:2] == [high, low]
    assert [report(f".versions {tag}").all_text_contents() for tag in ("del", "ins")] == [
        ["ten ", "1"],
        ["two ", "2"],
    ]
    assert "A binary file changed." in report(".versions").inner_text()
    assert report("#pair .reply").all_text_contents() == [
        "look",
        f"heat it {MARKUP}",
        "look",
        f"eat it {MARKUP}",
    ]
    assert "It is cold.\\u202e" in report("#pair").inner_text() and report.violations() == []

    report("#pair h3 a").last.click()
    assert report.address.startswith("episode/1/g") and "Outcome: failure" in report("#episode").inner_text()
    assert report("img, b, i, a[href=x], svg a").count() == 0 and report.violations() == []
    report.page.go_back()
    report(".versions a").click()
    assert report.address == "skill/a%2Fb%3Fc" and "Replaced at step 0" in report("#skill").inner_text()
    report.go("skill/unused")
    told = report("#skill").inner_text()
    assert "nothing was measured" in told and "0.500" not in told and report("#skill-life").is_hidden()


@needs_firefox
def test_firefox_draws_both_pages_and_follows_links(edits, page_of, comparison, tmp_path):
    with firefox(tmp_path / "profile") as tab:
        tab.command("setViewport", viewport=NARROW)
        tab.command("navigate", url=f"{page_of(edits)}#audits?search=helps", wait="complete")
        assert abs(tab("document.querySelector('#audits').getBoundingClientRect().top")) < 2
        assert tab("[...document.querySelectorAll('#overview .chart')].every(chart => chart.data.length)")
        assert tab(FITS) and tab.violations() == []
        tab("document.querySelector('#skills td a').click()")
        tab.command("reload", wait="complete")
        assert tab("[location.hash, document.querySelector('#skill h1').textContent]") == [
            tab(f"'#skill/' + encodeURIComponent({json.dumps(MARKUP)})"),
            MARKUP,
        ]
        assert tab(FITS) and tab.violations() == []
        tab.command("traverseHistory", delta=-1)
        assert tab("[search.value, overview.hidden]") == ["helps", False]

        tab.command("navigate", url=comparison, wait="complete")
        widths = tab("[...document.querySelectorAll('.barlayer .point')].map(bar => bar.getBBox().width)")
        assert tab(BARS) == COMPARED and len(widths) == 3 and min(widths) > 20
        assert tab("document.querySelector('.legendtext').textContent") == MARKUP
        assert tab("document.querySelector('main a, img, .modebar-btn')") is None
        assert tab(FITS) and tab.violations() == [] and tab.problems == []


def test_traffic_is_not_called_training_and_has_no_empty_section(opened, shop):
    report = opened(shop)
    assert not re.search("training|learning", report("main").inner_text(), re.IGNORECASE)
    assert report(".empty:visible").count() == 0 and report("#plane").count() == 0
    assert report.violations() == []


def test_rules_that_measure_nothing_show_no_verdicts(opened, tmp_path):
    settings = Settings(min_similarity=0.3)
    with Ledger(tmp_path, embedder=WordEmbedder(), rules="skillrl", settings=settings) as ledger:
        ledger.import_skills([candidate("good")], author="tests", reason="to start with")
        play(ledger, groups=2)
        ledger.close_step()
    report = opened(tmp_path)
    assert "do not measure" in report(".headline").inner_text() and report(".forest, #plane").count() == 0
    assert report("#skills th").all_text_contents() == ["Skill", "Status", "Family", "Episodes"]


def test_a_run_without_skills_has_only_its_outcomes(opened, tmp_path):
    report = opened(ingest(tmp_path / "run", [episode_line(1, {}, family=None)]))
    assert report("nav a").all_text_contents() == ["Verdicts", "The run", "Outcomes", "Audits", "Method"]


def test_a_bank_without_steps_is_paged_and_shows_erased_text_as_such(opened, tmp_path):
    run = ingest(tmp_path / "run", [skill_line(f"k{number}", family=None) for number in range(60)])
    erased = schema.texts.c.digest == library(run).members["k59"].text
    with database(run) as connection:
        connection.execute(schema.texts.update().where(erased).values(content=None, salt=None))
    report = opened(run)
    for _ in range(2):
        report("#skills-pager").get_by_text("Next").click()
    assert (report.listed(), report.address) == ([f"k{number}" for number in range(50, 60)], "skills?page=3")
    report("#search").fill("erased")
    assert report("#skills td").all_text_contents() == ["(text erased)k59", "undecided", "erased", "0"]


def test_a_comparison_is_drawn_offline_and_its_labels_stay_text(browser, comparison):
    report = Tab(browser.new_page(offline=True))
    report.page.goto(comparison)
    assert report("body").evaluate(f"() => {BARS}") == COMPARED
    assert all(bar.bounding_box()["width"] > 20 for bar in report(".barlayer .point").all())
    assert report(".errorbar path").count() == 0  # one seed gives no interval
    assert MARKUP in report.page.locator(".legendtext").first.text_content()
    assert not report.page.locator("main a, img, .modebar-btn").count() and report.violations() == []
    assert report.problems == []
    report.page.close()


def test_a_run_on_postgresql_has_the_same_page_and_does_not_name_its_server(opened, postgres_url):
    report = opened(write_edits(f"{postgres_url}?run=first", MARKUP))
    assert report("#verdicts h1").inner_text() == "Run: first after step 1"
    assert report(".headline").inner_text() == "Of 4 skills in use, 1 helps, none harms and 3 are undecided."
    assert report.markers().keys() == {MARKUP} and report.violations() == []
    report(".forest .helps a").click()
    assert report("#pair .reply").last.text_content() == f"eat it {MARKUP}" and report.violations() == []
    assert postgres_url.rpartition("/")[2] not in report("main").text_content()
    report.page.close()
