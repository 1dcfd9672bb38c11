"""Headless Chromium, for the web console. It reaches for nothing but the page that it is given."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.chrome.service import Service

from .ports import free_port
from .support import make_folder, wait_for

PROGRAMS = ("chromium", "chromedriver")
DESKTOP, PHONE = (1280, 900), (390, 844)

_MATCHES = "[...document.querySelectorAll(arguments[0])]"
_FLAGS = ("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server",
          "--disable-background-networking", "--disable-component-update", "--disable-sync",
          "--disable-dev-shm-usage", "--hide-scrollbars",
          "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")


class Browser:
    """Selectors are CSS. Whatever looks for something waits for it. close() it in the end."""

    def __init__(self) -> None:
        self._profile = make_folder()
        options: Any = webdriver.ChromeOptions()
        options.binary_location = str(shutil.which("chromium"))
        for flag in (*_FLAGS, f"--user-data-dir={self._profile}"):
            options.add_argument(flag)
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        service = Service(str(shutil.which("chromedriver")), port=free_port())
        self.driver: Any = webdriver.Chrome(service=service, options=options)
        self.driver.get("about:blank")
        self.requests()
        self.emulate(DESKTOP)

    def close(self) -> None:
        self.driver.quit()
        shutil.rmtree(self._profile, ignore_errors=True)

    def emulate(self, size: tuple[int, int], scheme: str = "light") -> None:
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False})
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {
            "features": [{"name": "prefers-color-scheme", "value": scheme}]})

    def open(self, port: int, view: str = "") -> None:
        self.driver.get(f"http://127.0.0.1:{port}/console/#/{view}")

    def run(self, script: str, *arguments: Any) -> Any:
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector: str) -> list[str]:
        """Of what matches just now."""
        return list(self.run(f"return {_MATCHES}.map((e) => e.innerText)", selector))

    def find(self, selector: str, text: str = "") -> Any:
        """The first match that shows `text`."""
        def look() -> Any:
            return self.run(f"return {_MATCHES}.find((e) => e.innerText.includes(arguments[1]))",
                            selector, text)

        try:
            return wait_for(look, f"{selector} with {text!r}")
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.texts('body')[0]}\n{self.complaints()}") from None

    def wait_until_gone(self, selector: str) -> None:
        wait_for(lambda: not self.texts(selector), f"{selector} to go")

    def click(self, selector: str, text: str = "") -> None:
        def attempt() -> bool:
            try:
                self.find(selector, text).click()
            except StaleElementReferenceException:
                return False
            return True

        wait_for(attempt, f"a click on {selector}")

    def press(self, *keys: str) -> None:
        """Types wherever the focus is."""
        self.driver.switch_to.active_element.send_keys(*keys)

    def screenshot(self, path: Path) -> None:
        path.write_bytes(self.driver.get_screenshot_as_png())

    def complaints(self) -> list[str]:
        """Exceptions, violations of the policy and the like since the last call. An error status
        from the API is no complaint: the page has to deal with it."""
        return [entry["message"] for entry in self.driver.get_log("browser")
                if entry["level"] in ("SEVERE", "WARNING")
                and (entry["source"] != "network" or "/console/" in entry["message"])]

    def _network(self, method: str) -> list[Any]:
        messages = (json.loads(entry["message"])["message"]
                    for entry in self.driver.get_log("performance"))
        return [message["params"] for message in messages if message["method"] == method]

    def requests(self) -> list[str]:
        """The URLs that pages have asked for since the last call of this or of failures()."""
        return [each["request"]["url"] for each in self._network("Network.requestWillBeSent")]

    def failures(self) -> list[str]:
        """Those of them that got an error status."""
        return [each["response"]["url"] for each in self._network("Network.responseReceived")
                if each["response"]["status"] >= 400]
