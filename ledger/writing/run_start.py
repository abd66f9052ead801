"""The event that starts a run: how it is recorded, and what of it may change later."""

from importlib.metadata import version

from pydantic import JsonValue

from ledger.common.validation import as_json
from ledger.core import events as ev
from ledger.errors import LedgerError
from ledger.guards.credentials import scrubbed
from ledger.retrieval.embedding import CachedEmbedder
from ledger.rules import RULES_VERSION, rule_set
from ledger.storage.location import Location


def as_recorded(start: ev.RunStarted, embedder: CachedEmbedder | None) -> ev.RunStarted:
    as_json(start, "The run's config or one of its notes")
    rules = rule_set(start.rules, start.settings)
    return start.model_copy(
        update={
            "rules_version": RULES_VERSION,
            "embedder_by_name": embedder.by_name if embedder else start.embedder_by_name,
            "own_rules": rules.own,
            "settings": rules.settings,
            "config": scrubbed(start.config),
            "notes": {"skill-ledger": version("skill-ledger")} | scrubbed(start.notes),
        }
    )


def require_same_rules(location: Location, old: ev.RunStarted | None, new: ev.RunStarted) -> None:
    if old and (changes := rule_changes(old, new)):
        raise LedgerError(
            f"{location} cannot go on under other settings: {'; '.join(changes)}. "
            "Give the earlier ones again, or start a new run."
        )


def rule_changes(old: ev.RunStarted, new: ev.RunStarted) -> list[str]:
    """The differences that a run with episodes does not allow. One with no embedder may gain one."""

    def bound(run: ev.RunStarted) -> dict[str, JsonValue]:
        return run.model_dump(include={"rules", "seed", "embedder"}) | run.settings.model_dump()

    was, now = bound(old), bound(new)
    if old.embedder is None:
        was |= {key: now[key] for key in ("embedder", "min_similarity") if was[key] is None}
    # The caller's config may have a `seed` or a `discount` of its own, which must not hide the run's.
    return list(dict.fromkeys(_differences(was, now) + _differences(old.config, new.config)))


def _differences(was: dict[str, JsonValue], now: dict[str, JsonValue]) -> list[str]:
    return [
        f"{key} was {was.get(key)!r}, now {now.get(key)!r}"
        for key in was | now
        if was.get(key) != now.get(key)
    ]
