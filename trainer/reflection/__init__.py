"""Reflection on failed episodes (Appendix E.1)."""

from trainer.reflection.config import ReflectionConfig
from trainer.reflection.own import OwnReflector
from trainer.types import Reflector


def load_reflector(config: ReflectionConfig, policy_model: str) -> Reflector:
    """The user's own reflector, else the endpoint's, else a local model. Only the chosen one is imported."""
    if config.reflector:
        return OwnReflector(config.reflector)
    if config.endpoint:
        from trainer.reflection.endpoint import EndpointReflector

        return EndpointReflector(config)
    from trainer.reflection.local import LocalReflector

    return LocalReflector(config, config.model or policy_model)
