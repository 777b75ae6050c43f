import pytest

from tests.generate.models import FAMILIES, save_random_checkpoint


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """A small random checkpoint of each family, as transformers saves it."""
    return {
        family: save_random_checkpoint(family, tmp_path_factory.mktemp(family))
        for family in FAMILIES
    }
