"""A user's own reflector. As with a model, a failure costs only that step's candidates."""

from collections.abc import Sequence
from typing import TypeVar

from ledger.common.loading import describe
from trainer.runtime.loading import build
from trainer.runtime.tracebacks import show_traceback
from trainer.types import Distillation, Failure, Reflection, Study

_R = TypeVar("_R", Reflection, Distillation)


class OwnReflector:
    def __init__(self, path: str, needs: str) -> None:
        self._reflector = build("reflector", path, {}, [needs])

    def reflect(self, failures: Sequence[Failure]) -> Sequence[Reflection]:
        return self._call("reflect", failures, Reflection)

    def distil(self, studies: Sequence[Study]) -> Sequence[Distillation]:
        return self._call("distil", studies, Distillation)

    def _call(self, method: str, requests: Sequence[object], expected: type[_R]) -> list[_R]:
        try:
            results = list(getattr(self._reflector, method)(requests))
            if [type(each) for each in results] == [expected] * len(requests):
                return results
            problem = f"It did not return one trainer.types.{expected.__name__} for each request."
        except (Exception, SystemExit) as error:  # `sys.exit` would end its thread, and the step would hang
            show_traceback(error)
            problem = describe(error)
        return [expected(shown="", problem=problem)] * len(requests)
