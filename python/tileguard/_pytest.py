"""The plugin behind `pytest --tileguard`."""

from typing import Any

import pytest

from . import _switch_options
from .errors import Error

_FROM_WORKER = "tileguard"


def pytest_addoption(parser: Any) -> None:
    group = parser.getgroup("tileguard")
    group.addoption("--tileguard", action="store_true", help="judge every launch of a Triton kernel")
    _switch_options.declare(group.addoption, "tileguard-")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> None:
    """A `conftest.py` may import a library that asks Triton for its device."""
    if early_config.known_args_namespace.tileguard:
        early_config.pluginmanager.register(Run(early_config.known_args_namespace), "tileguard-run")


def pytest_configure(config: Any) -> None:
    """A worker of pytest-xdist gets its options only now."""
    if config.option.tileguard and not config.pluginmanager.has_plugin("tileguard-run"):
        config.pluginmanager.register(Run(config.option), "tileguard-run")


class Run:
    def __init__(self, options: Any) -> None:
        try:
            self.options, self.findings = options, _switch_options.start(options)
        except (Error, ImportError, OSError) as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if text := getattr(node, "workeroutput", {}).get(_FROM_WORKER):
            self.findings.add_json(text)

    def pytest_sessionfinish(self, session: Any) -> None:
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput[_FROM_WORKER] = self.findings.json()
        else:
            _switch_options.write(self.options, self.findings)
            session.exitstatus = session.exitstatus or self.findings.exit_code

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("tileguard")
        terminalreporter.line(str(self.findings))

    def pytest_unconfigure(self) -> None:
        _switch_options.stop()
