"""A client of Search-R1's retrieval server, which can hold an index far larger than one of ours.

A worker makes one request at a time, so it takes several `environment.workers` to keep a server busy.
"""

from functools import cache

from pydantic import BaseModel, Field, ValidationError

from ledger import LedgerError, scrubbed
from ledger.common.openai_client import ErrorAnswer, NoAnswer, OpenAIClient

TIMEOUT, RETRIES, MAX_WAIT = 120.0, 2, 60.0
_ROUTE = "retrieve"
_SERVER = "The retrieval server, environment.options.server,"


class _Document(BaseModel):
    contents: str


class _Hit(BaseModel):
    document: _Document | str
    """The server that also reranks gives the text alone."""


class _Response(BaseModel):
    result: list[list[_Hit]] = Field(min_length=1, max_length=1)


class Retriever:
    def __init__(self, url: str) -> None:
        self._client = OpenAIClient(url.rstrip("/").removesuffix(f"/{_ROUTE}"), None, TIMEOUT, RETRIES)

    def search(self, query: str, count: int) -> list[str]:
        # Search-R1's own server fails unless it is asked for scores, and its other servers ignore `topk`.
        request = {"queries": [query], "topk": count, "return_scores": True}
        try:
            [hits] = _Response.model_validate_json(self._client.post(_ROUTE, request, MAX_WAIT)).result
        except NoAnswer as error:
            raise LedgerError(f"{_SERVER} gave no answer. {error}") from None
        except ErrorAnswer as error:
            raise LedgerError(f"{_SERVER} answered {error.status}: {scrubbed(error.body)[:300]!r}") from None
        except ValidationError:
            raise LedgerError(f"{_SERVER} did not answer in Search-R1's form.") from None
        documents = (hit.document for hit in hits[:count])
        return [each if isinstance(each, str) else each.contents for each in documents]


@cache
def open_retriever(url: str) -> Retriever:
    """One query is tried, so that a wrong address shows before any training."""
    retriever = Retriever(url)
    retriever.search("What is the capital of France?", 1)
    return retriever
