"""Follows a page of the manual as its reader would, on a machine that has the page's addresses.

Each fenced block is a step, or one for each command:

    ```toml           settings, which are added to the relay's and checked by the real binary
    ```dns            records, which are published
    ```ANY NAME       a file, which is saved under that name
    ```console        commands after `$ `, each of which must succeed and print the lines below it

The shown lines must all be printed, in that order, among any others. `...` stands for any text, and
spacing does not count. Ids, selectors and passwords are made up: the real ones take their places in
later commands. Any other block fails, unless NOT_RUN has it.
"""

import datetime
import json
import os
import re
import shlex
import signal
import subprocess
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

import dkim

from api_support import TOP
from harness import DEADLINE
from harness.api import Api
from harness.settings import merge, to_toml

ADDRESSES = "192.0.2.10", "192.0.2.20"  # The relay's.
INTERNET = "198.51.100.25"  # Every other server's.

# How steps begin that are passed over, and why.
NOT_RUN = {
    "./bootstrap ": "it installs packages; CI runs it",
    "apt install ": "make check-deb installs the package",
    "dnf install ": "it needs Fedora; make check-rpm unpacks and runs the package",
    "systemctl enable ": "make check-deb runs the unit under systemd",
    "autoreconf ": "bootstrap runs it",
    "./configure ": "packaging/test_install.py takes make install up to a running relay",
    "podman ": "it needs a registry of images",
    "[Service]": "it is for systemd",
    "Authentication-Results:": "a provider writes it; the test checks what it would check",
}

MADE_UP = re.compile(r"\b(?:gw\d{6}-\w{4}|[0-9a-f]{24}|[0-9a-f]{18})\b")
TIME = re.compile(r"\b(?:\d{4}-\d\d-\d\dT[\d:.]+Z|(?:\d+(?:ms|[smhd]))+)\b")
# These change nothing, and what they show may lag, so they are repeated until it is right.
LOOKS = re.compile(r"godwitctl (list|why|show|history|status|top|tag|nodes|suppress list)\b")


@dataclass
class Step:
    kind: str  # What follows the opening fence.
    text: str
    shown: str = ""


def steps_of(page):
    steps = []
    for indent, kind, text in re.findall(r"^( *)```(.*?)\n(.*?)^ *```$", page.read_text(),
                                         re.M | re.S):
        text = re.sub(f"(?m)^{indent}", "", text)
        if kind != "console":
            steps.append(Step(kind, text))
            continue
        before, *commands = re.split(r"(?m)^\$ ", text.replace("\\\n", ""))
        assert not before, f"{page}: output with no command"
        steps += [Step(kind, *command.split("\n", 1)) for command in commands]
    return steps


def _plain(text):
    return " ".join(TIME.sub("TIME", MADE_UP.sub("ID", text)).split())


def _lines_shown(shown, output):
    """The lines of the output that the page shows, or None if one is missing."""
    if shown.startswith("{"):
        return output if json.loads(_plain(shown)) == json.loads(_plain(output)) else None
    rest, found = iter(output.splitlines()), []
    for line in shown.splitlines():
        pattern = ".*".join(re.escape(part.strip()) for part in _plain(line).split("..."))
        found.append(next((each for each in rest if re.fullmatch(pattern, _plain(each))), None))
    return None if None in found else "\n".join(found)


def join_networks(internet):
    """Links the present network, as the relay's machine, to another that is open as a file."""
    path = f"/proc/{os.getpid()}/fd/{internet.fileno()}"
    here = [f"link add near type veth peer name far netns {path}", "link set near up",
            *(f"address add {each}/24 dev near" for each in ADDRESSES),
            "route add default dev near"]
    there = ["link set far up", f"address add {INTERNET}/24 dev far", "route add default dev far"]
    for prefix, commands in ([], here), (["nsenter", f"--net={path}"], there):
        subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True,
                       check=True)


class Reader:
    """`real` maps what the page says to what stands for it here; a test may add to it."""

    def __init__(self, relay, dns, ca, root):
        self.relay, self.dns, self.root = relay, dns, root
        self.home = root / "etc/godwit"  # Commands run here.
        folders = "/etc/godwit", "/var/lib", "/var/backups"
        for folder in folders:
            Path(f"{root}{folder}").mkdir(parents=True)
        for name, host in ("relay", "relay.example.com"), ("bounces", "bounces.example.com"):
            for source, suffix in zip(ca.issue(host), ("crt", "key")):
                (self.home / f"{name}.{suffix}").write_bytes(source.read_bytes())
        self.real = {**{folder: f"{root}{folder}" for folder in folders},
                     'user = "godwit"': 'user = "nobody"', 'group = "godwit"': "",
                     "= 2027-01-31": f'= "{datetime.datetime.now(datetime.timezone.utc):%F}"'}
        self.texts = {}  # The TXT records.
        self.steps = []
        self._unchecked = False
        relay.config_path = self.home / "godwit.toml"
        programs = Path(os.environ["GODWIT"]).absolute().parent
        relay.port, relay.api = 2525, Api(12080)
        relay.env |= {"SSL_CERT_FILE": str(ca.cert), "GODWIT_CONFIG": str(relay.config_path),
                      "GODWIT_SENDMAIL_CONFIG": str(self.home / "sendmail.toml"),
                      "PATH": f"{root}:{programs}:{os.environ['PATH']}"}
        (root / "godwit-sendmail").symlink_to(programs / "godwitctl")
        self.replace_settings({"user": "nobody", "queue": {"path": str(root / "var/lib/godwit")},
                               "dns": {"nameservers": [f"{INTERNET}:{dns.port}"]}})

    # The page

    def open(self, name):
        """The steps that are left of the last page are dropped."""
        self.steps = steps_of(TOP / "docs" / name)
        return self

    def through(self, text):
        """Takes the steps up to the first that holds this text, and that. Returns its output."""
        self.up_to(text)
        return self._take(self.steps.pop(0))

    def up_to(self, text):
        while text not in self.steps[0].text:
            self._take(self.steps.pop(0))

    def finish(self):
        while self.steps:
            self._take(self.steps.pop(0))
        self._check_settings()

    def _take(self, step):
        text = step.text
        for said, real in self.real.items():
            text = text.replace(said, real)
        if step.text.startswith(tuple(NOT_RUN)):
            return None
        if step.kind == "console":
            return self._run_and_compare(text, step.shown)
        if step.kind == "toml":
            self.add_settings(tomllib.loads(text))
        elif step.kind == "dns":
            self.publish(text)
        else:
            assert " " in step.kind, f"nothing runs this block; see NOT_RUN:\n{text}"
            (self.home / step.kind.split()[1]).write_text(text)
        return text

    # Settings

    def replace_settings(self, settings):
        self._check_settings()
        self.relay.settings = settings
        self.relay.config_path.write_text(to_toml(self.relay.settings))

    def add_settings(self, settings):
        pools = self.relay.settings.get("pools", {})
        longer = {name: pools.get(name, []) + entries
                  for name, entries in settings.get("pools", {}).items()}
        self.replace_settings(merge(self.relay.settings, settings, longer and {"pools": longer}))
        self._unchecked = True

    def _check_settings(self):
        """Not at once, as the next command may make a file that they name."""
        if self._unchecked:
            self._unchecked = False
            done = self.relay.run("--check-config")
            assert done.returncode == 0 and "warn" not in done.stderr, done.stderr

    def reload(self):
        assert self.run("godwitctl reload") == "Reloaded.\n"

    # DNS

    def publish(self, text):
        """Takes a page's records, or those that godwitctl prints."""
        for name, strings in re.findall(r"^(\S+) IN TXT \((.*?)\)", text, re.M | re.S):
            self._add_text(name, strings)
        for name, kind, value in re.findall(r"^(\S+\.) +(A|MX|PTR|TXT) +(.*)", text, re.M):
            if kind == "TXT":
                self._add_text(name, value)
            else:
                self.dns.add(name, kind, value)

    def _add_text(self, name, strings):
        self.texts[name] = "".join(shlex.split(strings))
        self.dns.add(name, "TXT", self.texts[name])

    def signer_of(self, message):
        """The domain and selector of a signature that the published records confirm."""
        assert dkim.verify(message.data,
                           dnsfunc=lambda name, **_: self.texts[name.decode()].encode())
        tags = dict(re.findall(r"\b([ds])=([^;]*)", message.parsed["DKIM-Signature"]))
        return tags["d"], tags["s"]

    # Commands

    def run(self, command):
        if command.startswith("systemctl "):
            return self._systemctl(command)
        done = subprocess.run(["sh", "-c", command], cwd=self.home, env=self.relay.environment(),
                              stdin=subprocess.DEVNULL, capture_output=True, text=True,
                              timeout=DEADLINE, check=False)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        assert not (command.startswith("curl") and re.match(r'{"(error|code)"', done.stdout)), (
            done.stdout)
        return done.stdout.replace(str(self.root), "")

    def _systemctl(self, command):
        """Does what the unit would."""
        actions = {"start": self.relay.start, "stop": self.relay.stop,
                   "restart": self.relay.restart,
                   "kill --kill-who=main -s USR2": lambda: self.relay.signal(signal.SIGUSR2)}
        actions[re.fullmatch("systemctl (.*) godwit", command)[1]]()
        return ""

    def _run_and_compare(self, command, shown):
        deadline = time.monotonic() + DEADLINE
        while (found := _lines_shown(shown, output := self.run(command))) is None:
            assert LOOKS.match(command) and time.monotonic() < deadline, (
                f"$ {command}\n{output}\nThe page shows:\n{shown}")
            time.sleep(0.05)
        self.real |= zip(MADE_UP.findall(shown), MADE_UP.findall(found))
        return output


def pages():
    return sorted([*TOP.glob("docs/start/*.md"), *TOP.glob("docs/guides/*.md")])
