import functools

import pytest
import quern


@pytest.fixture(scope="session")
def load():
    @functools.cache
    def loaded(name):
        try:
            return quern.load(name, device="cpu", deterministic=True, context=512)
        except quern.Error as error:
            if error.status != "io_error" or name.startswith("tests/"):
                raise
            pytest.skip(str(error))

    return loaded
