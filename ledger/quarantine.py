"""A quarantine holds for a skill's text, under whatever id that text returns."""

from ledger import events as ev
from ledger.history import History, skill_texts
from ledger.skills import SkillText


def quarantined_texts(history: History) -> dict[SkillText, ev.OperatorActed]:
    """Each text whose last act was a quarantine, with that act. Acts that were set aside count too."""
    last_acts = {}
    for position, _, act in history.recorded(0, history.head.position, topic=ev.OperatorActed.kind):
        if isinstance(act, ev.OperatorActed) and act.skill:
            # After a rewind an id is given out again, so the act means its latest proposal.
            life = (entry.event for entry in history.recorded(0, position, topic=ev.skill_topic(act.skill)))
            digests = [event.text for event in life if isinstance(event, ev.SkillProposed)]
            for text in skill_texts(history.store, digests[-1:]).values():
                last_acts[text] = act
    return {text: act for text, act in last_acts.items() if act.act == "quarantine"}
