"""What `environment.options` may hold."""

from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from ledger import DEFAULT_EMBEDDER
from ledger.common.openai_client import plain_url
from ledger.common.validation import Strict, expanded

_Path = Annotated[Path, AfterValidator(expanded)]


class CorpusSpec(NamedTuple):
    """Everything that an indexed corpus depends on."""

    file: Path
    embedder: str
    query_prefix: str
    passage_prefix: str
    cache: Path | None


class SearchOptions(Strict):
    questions: _Path | dict[str, _Path]
    corpus: _Path | None = None
    server: Annotated[str, AfterValidator(plain_url)] | None = None
    embedder: str = Field(default=DEFAULT_EMBEDDER, min_length=1)
    query_prefix: str = ""
    passage_prefix: str = ""
    passages: int = Field(default=3, ge=1, le=100, strict=True)
    passage_length: int = Field(default=1000, ge=1, strict=True)
    cache: _Path | None = None
    action_only: bool = Field(default=False, strict=True)

    @model_validator(mode="after")
    def _searches_one_way(self) -> Self:
        if (self.corpus is None) == (self.server is None):
            raise ValueError("set either corpus, a file of passages, or server, a retrieval server's URL")
        if self.server and (unused := self.model_fields_set.intersection(CorpusSpec._fields)):
            raise ValueError(f"{min(unused)} is for a corpus; a server has its own index")
        return self

    @property
    def source(self) -> CorpusSpec:
        assert self.corpus
        return CorpusSpec(self.corpus, self.embedder, self.query_prefix, self.passage_prefix, self.cache)
