"""The examples in the manual and in the docstrings are true."""

import doctest
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import hashfold as hf

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if ">>>" in page.read_text()
]
# The back ends' examples need servers, so their own tests run them.
SERVED = ("clusters.md", "hashfold.dask", "hashfold.redis")


def has_examples(name):
    return ">>>" in Path(importlib.util.find_spec(name).origin).read_text(errors="replace")


MODULES = [
    name
    for name in ["hashfold", *(m.name for m in pkgutil.walk_packages(hf.__path__, "hashfold."))]
    if not name.startswith(SERVED) and "._" not in name and has_examples(name)
]


@pytest.mark.parametrize("page", [p for p in PAGES if p.name not in SERVED], ids=lambda p: p.name)
def test_page(page):
    failed, tried = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert tried and not failed


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    failed, tried = doctest.testmod(importlib.import_module(name))
    assert tried and not failed


@pytest.mark.parametrize("path", ["hashfold", "hashfold.folds", "hashfold.dask", "hashfold.redis"])
def test_every_public_name_has_a_docstring(path):
    module = importlib.import_module(path)
    for name in module.__all__:
        public = getattr(module, name)
        members = vars(public).items() if inspect.isclass(public) else ()
        methods = [
            m for n, m in members if n[0] != "_" and isinstance(m, property | type(has_examples))
        ]
        assert all(item.__doc__ for item in [public, *methods]), name
