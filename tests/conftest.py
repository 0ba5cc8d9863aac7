import random

import pytest

from hashfold.engine import tuning

pytest.register_assert_rewrite("oracle")


@pytest.fixture(params=["default", "lowered"])
def thresholds(request):
    """Run a test twice: as shipped, and with thresholds that a few hundred rows cross."""
    if request.param == "default":
        yield
    else:
        with tuning.lowered():
            yield


@pytest.fixture
def rng(request):
    """Random numbers seeded by the test's name, so that a failure repeats."""
    return random.Random(request.node.name)
