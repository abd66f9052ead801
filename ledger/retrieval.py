"""Nearest-neighbour search over a pool's retrieval keys: exact when it is small, HNSW when it is large."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ledger.embedding import Vectors
from ledger.errors import LedgerError

EXACT_LIMIT = 10_000
"""Exact search is the faster below about this many vectors."""
_REBUILD_SHARE = 0.2


@dataclass(frozen=True)
class _Graph:
    names: list[str]
    index: Any

    @classmethod
    def build(cls, keys: Mapping[str, Vectors]) -> "_Graph":
        try:
            import hnswlib
        except ImportError:
            raise LedgerError("A pool this large needs skill-ledger's retrieval extra.") from None
        matrix = np.array(list(keys.values()))
        index = hnswlib.Index(space="ip", dim=matrix.shape[1])
        index.init_index(len(matrix), M=16, ef_construction=100, random_seed=0)
        index.add_items(matrix, num_threads=1)  # more threads would make the graph depend on scheduling
        index.set_ef(128)
        return cls(list(keys), index)


class Index:
    """Never changes once built. A later index shares its graph, and searches newer keys exactly."""

    def __init__(self, keys: Mapping[str, Vectors], previous: "Index | None" = None) -> None:
        self._graph: _Graph | None = _graph_for(keys, previous._graph if previous else None)
        in_graph = self._graph.names if self._graph else []
        self._gone = frozenset(label for label, name in enumerate(in_graph) if name not in keys)
        covered = set(in_graph)
        self._names = [name for name in keys if name not in covered]
        self._matrix = np.array([keys[name] for name in self._names])

    def search(self, queries: Vectors, count: int) -> list[list[tuple[str, float]]]:
        """For each query, up to `count` skills with their cosines, nearest first."""
        found = zip(self._search_graph(queries, count), self._search_exactly(queries, count), strict=True)
        return [sorted(older + newer, key=lambda hit: -hit[1])[:count] for older, newer in found]

    def _search_exactly(self, queries: Vectors, count: int) -> list[list[tuple[str, float]]]:
        if not self._names:
            return [[] for _ in queries]
        # Rounded, so that equal keys tie and the older skill wins.
        cosines = (queries @ self._matrix.T).astype(np.float64).round(6)
        nearest = np.argsort(-cosines, axis=1, kind="stable")[:, :count]
        return _named(self._names, nearest, np.take_along_axis(cosines, nearest, axis=1))

    def _search_graph(self, queries: Vectors, count: int) -> list[list[tuple[str, float]]]:
        if self._graph is None:
            return [[] for _ in queries]
        present = (lambda label: label not in self._gone) if self._gone else None
        count = min(count, len(self._graph.names) - len(self._gone))
        labels, distances = self._graph.index.knn_query(queries, count, num_threads=1, filter=present)
        return _named(self._graph.names, labels, (1 - distances).astype(np.float64).round(6))


def _graph_for(keys: Mapping[str, Vectors], old: _Graph | None) -> _Graph | None:
    if len(keys) <= EXACT_LIMIT:
        return None
    if old and len(keys.keys() ^ old.names) <= _REBUILD_SHARE * len(keys):
        return old
    return _Graph.build(keys)


def _named(names: list[str], rows: np.ndarray, cosines: np.ndarray) -> list[list[tuple[str, float]]]:
    return [
        [(names[row], cosine) for row, cosine in zip(hits, values, strict=True)]
        for hits, values in zip(rows.tolist(), cosines.tolist(), strict=True)
    ]
