"""Under a sanitizer, runs only some cases of a test whose cases all take the same paths."""

import itertools
import os

import pytest

SANITIZER = os.environ.get("TEST_SANITIZER")
N_KEPT = 3


def is_sampled(item):
    """Which threads meet hardly depends on a test's parameters. Which memory is touched may."""
    return SANITIZER == "thread" or (SANITIZER and item.get_closest_marker("sampled"))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    left_out = []
    by_function = sorted(filter(is_sampled, items), key=lambda item: item.nodeid.partition("[")[0])
    for _, group in itertools.groupby(by_function, key=lambda item: item.nodeid.partition("[")[0]):
        cases = list(group)
        kept = {index * (len(cases) - 1) // (N_KEPT - 1) for index in range(N_KEPT)}
        left_out += [case for index, case in enumerate(cases) if index not in kept]
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=left_out)
