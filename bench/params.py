"""Parameters for benchmark functions."""

import pytest


def each(argument, names, brief=None):
    """Runs a benchmark for each name; --brief runs only those in `brief`, if that is given.

    The decorator nearest the function varies slowest, so it should be the one that picks the data.
    """
    params = [
        pytest.param(name, marks=[] if brief is None or name in brief else pytest.mark.extended)
        for name in names
    ]
    return pytest.mark.parametrize(argument, params)
