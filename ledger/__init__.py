"""What is true: events, rules, the log, retrieval and the Python API."""

from ledger.api import Checkpoint, Ledger
from ledger.banks.exporting import export_bank
from ledger.banks.importing import import_bank, sync_folder
from ledger.banks.reading import read_bank
from ledger.branching import branch_run
from ledger.client.async_client import AsyncClient
from ledger.client.client import Client
from ledger.core.candidates import Candidate, FailedReflection, Origin
from ledger.core.episodes import Episode
from ledger.core.evaluation import SplitScore, split_scores
from ledger.core.outcomes import Metrics, Score
from ledger.core.settings import DEFAULT_EMBEDDER, Settings
from ledger.core.skills import LEVELS, Fits, Level, SkillText, skill_section
from ledger.errors import Halted, LedgerError
from ledger.guards import Guards
from ledger.guards.credentials import scrubbed
from ledger.redaction.files import EMBEDDINGS_FILE
from ledger.retrieval.adviser import Adviser, step_query
from ledger.retrieval.embedding import CachedEmbedder, Embedder
from ledger.retrieval.endpoint import EndpointEmbedder
from ledger.retrieval.view import LibraryView
from ledger.rules import DEFAULT_RULES, load_rules
from ledger.rules.assignment import keyed_uniform
from ledger.runs import Reader, base_rules, open_evaluations, run_exists, settings_for
from ledger.state.library import Library
from ledger.storage.location import Location, Run, locate
from ledger.writing.evaluations import Unplayed
from ledger.writing.transcripts import Turn

__all__ = [
    "DEFAULT_EMBEDDER",
    "DEFAULT_RULES",
    "EMBEDDINGS_FILE",
    "LEVELS",
    "Adviser",
    "AsyncClient",
    "CachedEmbedder",
    "Candidate",
    "Checkpoint",
    "Client",
    "Embedder",
    "EndpointEmbedder",
    "Episode",
    "FailedReflection",
    "Fits",
    "Guards",
    "Halted",
    "Ledger",
    "LedgerError",
    "Level",
    "Library",
    "LibraryView",
    "Location",
    "Metrics",
    "Origin",
    "Reader",
    "Run",
    "Score",
    "Settings",
    "SkillText",
    "SplitScore",
    "Turn",
    "Unplayed",
    "base_rules",
    "branch_run",
    "export_bank",
    "import_bank",
    "keyed_uniform",
    "load_rules",
    "locate",
    "open_evaluations",
    "read_bank",
    "run_exists",
    "scrubbed",
    "settings_for",
    "skill_section",
    "split_scores",
    "step_query",
    "sync_folder",
]
