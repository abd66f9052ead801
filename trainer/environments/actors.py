"""A `Host` in a Ray actor, which may be on another machine."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from trainer.environments.host import Host, HostCall
from trainer.environments.workers import GRACE_SECONDS, WorkerLost, timed_out


class _RemoteHost(Host):
    def __init__(self, environment: str, options: Mapping[str, Any], folder: Path, home: Path) -> None:
        if home.is_dir():  # a local cluster has a made-up one
            os.environ["HOME"] = str(home)
        if folder.is_dir():  # for an environment or data in the trainer's current folder
            os.chdir(folder)
        super().__init__(environment, options)


_Actor: Any = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_RemoteHost)
"""It reserves no core: on a full cluster it would wait for one, for ever and in silence."""


class ActorWorker:
    def __init__(self, environment: str, options: Mapping[str, Any]) -> None:
        self._actor = _Actor.remote(environment, dict(options), Path.cwd(), Path.home())

    def answer(self, call: HostCall, timeout: float | None) -> Any:
        try:
            return ray.get(self._actor.answer.remote(call), timeout=timeout)
        except ray.exceptions.GetTimeoutError:
            raise timed_out(timeout) from None
        except ray.exceptions.RayError as error:
            raise WorkerLost(f"Its Ray actor died. {str(error).splitlines()[-1][:300]}") from None

    def end(self) -> None:
        with suppress(ray.exceptions.RayError):
            ray.get(self._actor.close.remote(), timeout=GRACE_SECONDS)
        ray.kill(self._actor)
