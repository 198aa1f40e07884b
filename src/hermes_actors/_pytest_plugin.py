"""Fixtures for pytest, which loads this wherever the package is installed.

They are plain functions, so they serve Trio's tests and asyncio's alike. They import what they need
only when a test asks for them.
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .testing import Fault, FaultInjector, FaultyServer


@pytest.fixture(autouse=True)
def _hermes_actors_leaks_first(request: pytest.FixtureRequest) -> None:
    """The check must end after the test's other fixtures, which may end processes of their own."""
    if "no_leaked_processes" in request.fixturenames:
        request.getfixturevalue("no_leaked_processes")


@pytest.fixture
def no_leaked_processes() -> Iterator[None]:
    """Fails the test if a process that it has started is still there 5 s after its end."""
    from .testing._leaks import no_leaks

    with no_leaks():
        yield


@pytest.fixture
def hermes_actors_journals(
    tmp_path_factory: pytest.TempPathFactory, no_leaked_processes: None
) -> Iterator[Path]:
    folder = tmp_path_factory.mktemp("journals")
    return (folder / f"{number}.jsonl" for number in itertools.count())


@pytest.fixture
def fault_injector(hermes_actors_journals: Iterator[Path]) -> "Callable[..., FaultInjector]":
    """Makes a `FaultInjector` with a journal of its own. Leaked processes fail the test."""
    from .testing import FaultInjector

    def make(*faults: "Fault", **options: Any) -> FaultInjector:
        return FaultInjector(*faults, **{"journal": next(hermes_actors_journals), **options})

    return make


@pytest.fixture
def faulty_server(hermes_actors_journals: Iterator[Path]) -> "Callable[..., FaultyServer]":
    """Makes a `FaultyServer` with a journal of its own. Leaked processes fail the test."""
    from .testing import FaultyServer

    return lambda **options: FaultyServer(**{"journal": next(hermes_actors_journals), **options})
