"""A user's own reflector. As with a model, a failure costs only that step's candidates."""

from collections.abc import Sequence

from trainer.loading import build, describe
from trainer.types import Failure, Reflection, Reflector


class OwnReflector:
    def __init__(self, path: str) -> None:
        self._reflector: Reflector = build("reflector", path, {}, ["reflect"])

    def reflect(self, failures: Sequence[Failure]) -> Sequence[Reflection]:
        try:
            reflections = list(self._reflector.reflect(failures))
            if [type(each) for each in reflections] == [Reflection] * len(failures):
                return reflections
            problem = "It did not return one trainer.types.Reflection for each failure."
        except Exception as error:
            problem = describe(error)
        return [Reflection(shown="", problem=problem)] * len(failures)
