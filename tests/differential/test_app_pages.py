"""The pages of two real MCP Apps load in Chromium, and call their tools through the gateway."""

import re

import pytest

from tests.differential.driver import link, open_driver
from tests.support import peers
from tests.support.gateway import write_config

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def show(driver, tool, pages_tool, press=None):
    """Return the data in the answer to the page's own call."""
    shown = driver.ask("showApp", executablePath=peers.chromium(), tool=tool, press=press)
    assert shown["mimeType"] == "text/html;profile=mcp-app"
    call = shown["call"]
    assert (call["name"], call.get("error")) == (pages_tool, None)
    assert not call["result"].get("isError"), call
    return call["result"]["structuredContent"]


def use_clock(driver, tool="get-time"):
    time = show(driver, tool, "get-time", press="#get-time-btn")["time"]
    assert driver.ask("readApp", selector="#server-time", text=re.escape(time)) == time


def use_monitor(driver, tool="get-system-info"):
    """The page polls by itself, with a tool that is kept from models."""
    assert show(driver, tool, "poll-system-stats")["memory"]["usedBytes"]
    assert driver.ask("readApp", selector="#memory-percent", text=r"^\d+%$")


def test_a_page_calls_its_tool_with_one_source_and_in_the_merged_list(tmp_path):
    servers = {"clock": peers.basic_app_server(), "monitor": peers.monitor_app_server()}
    config = write_config(tmp_path, {name: peers.entry(it) for name, it in servers.items()})
    peers.chromium()  # This skips if it is missing.
    with open_driver(tmp_path) as driver:
        for source, use in [("clock", use_clock), ("monitor", use_monitor)]:
            driver.ask("open", sdk="v2", target=link(config, "--source", source), cwd=str(tmp_path))
            use(driver)
            driver.ask("close")

        driver.ask("open", sdk="v2", target=link(config), cwd=str(tmp_path))
        names = ["mcp__clock__get_time", "mcp__monitor__get_system_info"]
        assert "result" in driver.ask("run", method="waitForTools", params=names)
        use_clock(driver, names[0])
        use_monitor(driver, names[1])
