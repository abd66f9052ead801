"""What the imitation loss is given to learn. test_grpo.py holds its gradient."""

import pytest

from ledger import SkillText
from trainer.config import IMITATION_WEIGHT, load_config, presets
from trainer.config.record import for_the_record
from trainer.imitation import imitated_rows
from trainer.methods import METHODS
from trainer.models.citations import without_citations
from trainer.models.policy import load_tokenizer
from trainer.recipes.wording import observation, opening, step_skill, task_skill
from trainer.types import Rollout, TokenTurn, Trajectory, Transition

SKILLS = [
    SkillText(
        title="Cold things first",
        principle="Food is usually kept in the fridge or on a counter. Look inside.",
        when_to_apply="Looking for food.",
    ),
    SkillText(title="Open fridge", principle="Open fridge 1.", when_to_apply="At a fridge."),
]
PROMPT = "Task: put an egg on the table.\n\nObservation 1: The fridge 1 is closed."
ACTION = "open fridge 1"


def thought(reasoning):
    return f"<think>{reasoning}</think><action>{ACTION}</action>"


@pytest.mark.parametrize(
    "citation",
    [
        "The skill says to look here.",
        "According to the advice, eggs are near.",
        "My hints point this way!",
        "As advised, I start here.",
        "I apply 'COLD things first'.",
        "I know that food is usually kept in such places.",
        "So: look inside.",
        "There is a skill for this. It says to start here.",
    ],
)
def test_a_sentence_that_cites_is_dropped_and_the_rest_kept(citation):
    reply = thought(f"I need an egg. {citation} It is closed.")
    assert without_citations(reply, ACTION, PROMPT, SKILLS) == thought("I need an egg. It is closed.")
    assert without_citations(thought(citation), ACTION, PROMPT, SKILLS) == thought("")


@pytest.mark.parametrize(
    "reply",
    [ACTION, f" Action: {ACTION}\n", thought("Eggs are kept in the fridge.\n\nSo I open fridge 1."), ""],
)
def test_to_agree_with_a_skill_is_not_to_cite_it(reply):
    assert without_citations(reply, ACTION, PROMPT, SKILLS) == reply


def test_the_tasks_own_words_are_no_citation_until_something_is_ascribed_to_them():
    prompt, own = "Task: which skill does a cooper need?", "I need the cooper's skill. "
    reply = thought(own + "The skill says to look.")
    assert without_citations(reply, ACTION, prompt, SKILLS) == thought(own)


def test_code_loses_a_citing_comment_and_nothing_else():
    code = "```python\nfor skill in menu:\n{}    # Show it.\n    print(skill)\n```"
    cited = code.format("    # Food is usually kept in the fridge. So look.\n")
    reply = f"Following the guidance, I list them.\n{cited}"
    assert without_citations(reply, cited, PROMPT, SKILLS) == code.format("")


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("The skill says open fridge 1", ACTION),
        ("<search>what the skill says</search>", "<search>what the skill says</search>"),
        ("The skill says so. I go north.", "move:n"),
    ],
)
def test_a_reply_is_given_up_if_its_action_would_not_surely_survive(reply, action):
    assert without_citations(reply, action, PROMPT, SKILLS) is None


def test_won_episodes_are_imitated_without_skills_citations_or_badly_formed_turns(tiny_policy):
    tokenizer = load_tokenizer(tiny_policy)
    tokenizer.add_tokens(["<think>", "</think>"])
    skills = [task_skill("chair", ["saw", "drill", "clamp"]), step_skill("chair", 0, "saw")]

    def rollout(won, *played):
        turns = [TokenTurn([0], tokenizer.encode(reply), [0.0]) for reply, _ in played]
        transitions = [
            Transition(tool or "nothing", observation(1), valid=bool(tool), success=won) for _, tool in played
        ]
        return Rollout(None, Trajectory(opening("chair"), transitions), turns, 0, skills=skills)

    group = [
        rollout(True, ("saw", "saw"), ("timber", None), ("<think>now saw</think> drill <eos>", "drill")),
        rollout(False, ("hammer", "hammer")),
        rollout(True, ("clamp <eos>", "clamp")),
        rollout(True, ("timber", None)),
    ]
    config = load_config("demo", ["grpo.imitation_weight=1", "policy.history=1"])
    rows = imitated_rows([group], tokenizer, config)
    assert [(tokenizer.decode(row.turns[0].reply), row.weight) for row in rows] == [
        ("saw", 1 / 10),
        ("<think> </think> drill <eos>", 1 / 10),
        ("clamp <eos>", 1 / 4),
    ]
    start = "<user> name one tool brush chisel clamp drill hammer saw task make a chair observation"
    assert [tokenizer.decode(row.turns[0].prompt).removeprefix(start) for row in rows[:2]] == [
        " only raw timber so far <assistant>",
        " the frame is standing <unk> <unk> observation the frame is standing <assistant>",
    ]


@pytest.mark.parametrize("method", METHODS)
def test_the_papers_methods_and_presets_have_no_imitation_unless_asked(method):
    papers = [name for name in presets() if name not in ("demo", "paper", "alfworld-small")]
    configs = [load_config(name, [f"method={method}"]) for name in papers]
    assert {(config.rules, config.imitation_weight) for config in configs} == {("paper", 0)}
    assert load_config("demo", [f"method={method}", "rules=paper"]).imitation_weight == 0
    assert load_config("demo", [f"method={method}", "grpo.imitation_weight=2"]).imitation_weight == 2
    ours = load_config("demo", [f"method={method}"])
    recorded = for_the_record(ours)[0].get("grpo.imitation_weight")
    assert recorded == (IMITATION_WEIGHT if method == "trackrl" else None)
