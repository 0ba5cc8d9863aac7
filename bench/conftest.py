"""Command-line options, the `case` fixture and the printing."""

import numpy as np
import pytest

from . import chart, groupby, report
from .case import Case
from .frame import Frame

TUNING_AID = "--only-ours: A TUNING AID, NOT A RESULT. Peers' times come from an earlier run."
results = []


def pytest_addoption(parser):
    add = parser.getgroup("hashfold").addoption
    add("--scale", type=float, default=1.0, help="multiply the numbers of rows by this")
    add("--rounds", type=int, default=5, help="turns that each call takes; at least 2")
    add("--brief", action="store_true", help="leave out the cases marked as extended")
    add("--thorough", action="store_true", help="give slow peers all their turns too")
    add("--only-ours", action="store_true", help="for tuning: use the peers' saved times")
    add("--seed", type=int, default=0, help="seed of the sweep")
    add("--cases", type=int, default=30, help="number of cases in the sweep")
    add("--max-rows", type=float, default=1e7, help="most rows in a case of the sweep")


def pytest_configure(config):
    options = config.option
    if options.rounds < 2:
        raise pytest.UsageError("--rounds must be at least 2")
    if options.brief:
        options.markexpr = "not extended"
    if options.only_ours:
        options.benchmark_autosave = None


@pytest.fixture(scope="session")
def say(pytestconfig):
    plugins = pytestconfig.pluginmanager

    def say(line):
        with plugins.get_plugin("capturemanager").global_and_fixture_disabled():
            plugins.get_plugin("terminalreporter").write(f"{line}\n", flush=True)

    return say


@pytest.fixture(scope="session")
def store(pytestconfig, say):
    options = pytestconfig.option
    if options.only_ours:
        say(TUNING_AID)
    else:
        say(f"{report.machine()}\n{report.versions()}")
        say(f"Scale {options.scale:g}, best of {options.rounds}\n")
        # No peer should be judged on the call that starts its threads and loads its modules.
        frame = Frame(k=np.arange(100_000) % 100, v=np.ones(100_000))
        for call in groupby.peers(frame, groupby.Query.parse("sum v by k")).values():
            call()
    return report.Store(options.scale)


@pytest.fixture
def case(request, benchmark, store, say):
    options = request.config.option

    def publish(result):
        results.append(result)
        say(result)
        if not options.only_ours:
            store.add(result)

    name = request.node.name.removeprefix("test_").replace("[", " ").removesuffix("]")
    return Case(name, benchmark, options, store, publish)


def pytest_report_teststatus(report):
    if report.when == "call" and report.passed:
        return "passed", "", ""  # the case has printed its own line
    if report.failed or report.skipped:
        return report.outcome, f"{report.outcome.upper()} {report.nodeid}\n", report.outcome.upper()


def pytest_terminal_summary(terminalreporter, config):
    if not results:
        return
    terminalreporter.section("summary")
    for line in report.summary(results):
        terminalreporter.write_line(line)
    if config.option.only_ours:
        terminalreporter.write_line(f"\n{TUNING_AID}")
        return
    store = report.Store(config.option.scale)
    terminalreporter.write_line(f"\nSaved in {store.path}")
    changed = any(result.group in chart.HEADLINES for result in results)
    if changed and config.option.scale == 1 and chart.is_complete(store.results()):
        chart.draw(store.results())
        terminalreporter.write_line(f"Drew {chart.PATH}")
