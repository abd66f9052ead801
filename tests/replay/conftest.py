import pytest

from tests.support import write_story


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    """A run to read, and not to change, in which each fate befalls a skill of its name."""
    run = tmp_path_factory.mktemp("story")
    write_story(run)
    return run
