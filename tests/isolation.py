"""Keeps a crash from taking the other tests with it."""

import functools
import subprocess
import sys
from pathlib import Path


def in_subprocess(test):
    """Run a test in an interpreter of its own."""

    @functools.wraps(test)
    def launch(**arguments):
        code = (
            f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); "
            f"import {test.__module__} as tests; tests.{test.__name__}.__wrapped__(**{arguments!r})"
        )
        command = [sys.executable, "-X", "faulthandler", "-c", code]
        child = subprocess.run(command, capture_output=True, text=True, timeout=240)
        assert child.returncode == 0, child.stderr

    return launch
