"""`pytest --torchgate SPEC`. Every pytest run loads this file, so it holds only the options."""

import importlib

import pytest

from . import _gate


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torchgate")
    group.addoption("--torchgate", metavar="SPEC", help="Run this spec, with a test per case.")
    group.addoption("--torchgate-base", metavar="REF", help="Compare with this git commit.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("torchgate") is not None:
        tests = importlib.import_module(f"{_gate().__name__}.api.pytest_cases")
        config.pluginmanager.register(tests.SpecTests(config))
    elif config.getoption("torchgate_base") is not None:
        raise pytest.UsageError("`--torchgate-base` needs `--torchgate SPEC`.")
