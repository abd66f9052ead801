import pytest

from trainer.recipes.policy import warm_up


@pytest.fixture(scope="session")
def tiny_policy(tmp_path_factory):
    """The demo's model, warmed up just enough to name tools."""
    folder = tmp_path_factory.mktemp("policy")
    warm_up(folder, seed=0, updates=20)
    return str(folder)
