"""One browser for the tests of a file, as it takes seconds to start."""

import contextlib

import pytest

from harness.browser import Browser


@pytest.fixture(scope="module")
def shared_browser():
    with contextlib.closing(Browser()) as browser:
        yield browser


@pytest.fixture
def browser(shared_browser, make_relay):
    """It leaves its page before the relays stop."""
    yield shared_browser
    shared_browser.driver.get("about:blank")
    assert shared_browser.complaints() == []
