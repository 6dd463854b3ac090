import pytest

from tests.support.browser import chromium, console, requests
from tests.support.full_run import full_run
from tests.support.page import Browser


@pytest.fixture(scope="module")
def one_browser():
    with chromium() as driver:
        yield Browser(driver)


@pytest.fixture
def browser(one_browser):
    yield one_browser
    assert console(one_browser.driver) == []
    assert requests(one_browser.driver) == []


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return full_run(tmp_path_factory.mktemp("page") / "full")
