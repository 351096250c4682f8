"""Adds `pytest --torchgate SPEC`. Every pytest run loads this file, so it imports little."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torchgate")
    group.addoption("--torchgate", metavar="SPEC", help="Run this spec, with a test per case.")
    group.addoption("--torchgate-base", metavar="REF", help="Compare with this git commit.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("torchgate") is not None:
        from .api.pytest_cases import SpecTests

        config.pluginmanager.register(SpecTests.from_config(config))
    elif config.getoption("torchgate_base") is not None:
        raise pytest.UsageError("`--torchgate-base` needs `--torchgate SPEC`.")
