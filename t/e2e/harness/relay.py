"""Runs the real godwit."""

import contextlib
import os
import re
import shutil
import signal
import smtplib
import subprocess
from pathlib import Path
from typing import Any, Callable, Optional, Sequence, TypeVar, Union

from .api import Api
from .client import Client
from .dns import DnsServer
from .log import Line, LogFile
from .ports import free_port
from .settings import Settings, merge, to_toml
from .sink import Sink
from .stores import EmbeddedStore, Store
from .support import DEADLINE, find_process, make_folder, session_members, wait_for, witnesses

T = TypeVar("T")

SENDER = "sender@origin.test"
RECIPIENT = "recipient@example.test"

_STARTED = re.compile(r"started (\S+) pid=(\d+)")
_SANITIZER = re.compile(r"Sanitizer|runtime error:")


def make_message(body: Union[str, bytes] = "Hello.\r\n", subject: str = "Test") -> bytes:
    header = f"From: {SENDER}\r\nTo: {RECIPIENT}\r\nSubject: {subject}\r\n\r\n"
    return header.encode() + (body.encode() if isinstance(body, str) else body)


class Relay:
    """One installation: a folder, a configuration, a log, and a master that may be running.

    By default it is relay.test, listens on self.port and self.api_port, asks only `dns`, and relays
    both zones to `sink`. A setting of None removes a default:
    {"zones": {"default": {"host": None}}} goes by MX.
    `env`, `args`, `prefix` and `binary` may be changed between starts. close() it in the end.
    """

    def __init__(self, settings: Optional[Settings] = None, *, sink: Sink, dns: DnsServer,
                 store: Optional[Store] = None, binary: Union[str, Path, None] = None,
                 env: Optional[dict[str, str]] = None, args: Sequence[str] = (),
                 prefix: Sequence[str] = ()) -> None:
        self.binary = Path(binary or os.environ["GODWIT"]).absolute()
        self.env, self.args, self.prefix = dict(env or {}), list(args), list(prefix)
        self.folder = make_folder()
        self.config_path = self.folder / "godwit.toml"
        self.log = LogFile(self.folder / "stderr.log")
        self.store = store or EmbeddedStore(self.folder / "queue")
        self.port, self.api_port, self.reports_port = free_port(), free_port(), free_port()
        self.api = Api(self.api_port)
        self.process: Optional[subprocess.Popen[bytes]] = None
        self._run_start = 0  # The first log line of the latest start.
        self.trespasses = False  # The test makes forbidden calls on purpose.
        self._exit_was_seen = False
        self._expected_errors: list[str] = []
        self._reports = self.folder / "sanitizers"
        self._reports.mkdir()
        self._reports.chmod(0o1777)
        zone = {"host": sink.host, "port": sink.port}
        self.settings: Settings = merge({
            "hostname": "relay.test",
            "api": {"port": self.api_port},
            "dns": {"nameservers": [dns.address]},
            "smtpInterfaces": {"feeder": {"host": "127.0.0.1", "port": self.port, "processes": 1}},
            "zones": {"default": zone, "bounces": zone},
        }, self.store.settings)
        self.configure(settings)
        witnesses.append(self.log_tail)

    def configure(self, settings: Optional[Settings]) -> None:
        """Lays settings over the present ones and rewrites the file."""
        self.settings = merge(self.settings, settings)
        if "returnDomain" in self.settings:  # Else it would take port 25 on every address.
            self.settings = merge({"smtpInterfaces": {"reports": {
                "host": "127.0.0.1", "port": self.reports_port}}}, self.settings)
        draft = self.config_path.with_suffix(".new")
        draft.write_text(to_toml(self.settings), encoding="utf-8")
        draft.replace(self.config_path)

    # Starting and stopping

    def command(self, *args: str) -> list[str]:
        return [*self.prefix, str(self.binary), f"--config={self.config_path}", *self.args, *args]

    def environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items()
               if not name.upper().startswith(("APPCONF_", "NODE_", "NOTIFY_SOCKET"))}
        env.update(self.env)
        for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
            env[name] = f"log_path={self._reports}/report:print_stacktrace=1:{env.get(name, '')}"
        return env

    def run(self, *args: str) -> "subprocess.CompletedProcess[str]":
        """Runs the binary to its end, as for --check-config or a start that must fail."""
        return subprocess.run(self.command(*args), env=self.environment(), cwd=self.folder,
                              stdin=subprocess.DEVNULL, capture_output=True, text=True,
                              timeout=DEADLINE, start_new_session=True, check=False)

    def start(self, settings: Optional[Settings] = None, *, wait: bool = True) -> "Relay":
        assert not self.running, "the relay is running already"
        if settings:
            self.configure(settings)
        self._run_start = len(self.lines())
        self._exit_was_seen = False
        with self.log.path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), env=self.environment(), cwd=self.folder, stdin=subprocess.DEVNULL,
                stdout=log, stderr=log, start_new_session=True)
        if wait:
            self.wait_for_line(r"^ready\b", level="info", since=self._run_start)
        return self

    def wait(self, timeout: float = DEADLINE) -> int:
        """Waits for the master to exit and returns its status, which the caller must judge."""
        assert self.process, "the relay was never started"
        wait_for(lambda: not self.running, "the master to exit", timeout)
        self._exit_was_seen = True
        return self.process.returncode

    def stop(self) -> None:
        """Sends SIGTERM. Fails unless the exit status is 0 and no process is left."""
        self.signal(signal.SIGTERM)
        status = self.wait()
        assert status == 0, f"the relay exited with status {status}\n{self.log_tail()}"
        assert not self.pids(), f"processes outlived the master: {self.pids()}\n{self.log_tail()}"

    def restart(self, settings: Optional[Settings] = None) -> None:
        self.stop()
        self.start(settings)

    def reload(self, settings: Optional[Settings] = None, *,
               until: Optional[str] = r"^reloaded\b") -> None:
        """Sends SIGHUP and waits for a new line that matches `until`."""
        if settings:
            self.configure(settings)
        since = len(self.lines())
        self.signal(signal.SIGHUP)
        if until:
            self.wait_for_line(until, since=since)

    def signal(self, number: int, *, group: bool = False) -> None:
        """To the master, or to the whole process group as Ctrl-C does."""
        assert self.process and self.running, f"the relay is not running\n{self.log_tail()}"
        if group:
            os.killpg(self.process.pid, number)
        else:
            os.kill(self.pid, number)

    def kill(self) -> None:
        """SIGKILL for every process at once."""
        def all_gone() -> bool:
            pids = self.pids()
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        if self.process:
            if self.running:
                os.killpg(self.process.pid, signal.SIGKILL)
            wait_for(all_gone, "the killed processes to go")
            self.wait()

    def close(self) -> None:
        """Stops the relay and removes its folder. Fails if anything went wrong unexpectedly."""
        try:
            if self.running:
                self.stop()
            elif self.process:
                assert self._exit_was_seen or self.process.returncode == 0, (
                    f"the relay exited with status {self.process.returncode}\n{self.log_tail()}")
                wait_for(lambda: not self.pids(), "the children to follow the master")
        finally:
            self.kill()
            problems, tail = self.problems(), self.log_tail()
            witnesses.remove(self.log_tail)
            shutil.rmtree(self.folder, ignore_errors=True)
            assert not problems, "\n".join([*problems, tail])

    def wait_for_providers(self) -> None:
        """Until it knows the provider of all queued mail, which is later than DNS being asked."""
        wait_for(lambda: all(each["name"] != "(not looked up)" or not any(each["backlog"].values())
                             for each in self.api.get("/status").ok()["providers"]), "MX look-ups")

    def expect_error(self, *patterns: str) -> None:
        """Allows `error` lines whose text matches one of these regular expressions."""
        self._expected_errors += patterns

    def problems(self) -> list[str]:
        found = [report.read_text(errors="replace") for report in self._reports.iterdir()]
        for line in self.lines():
            if not line.level and _SANITIZER.search(line.raw):
                found.append(f"sanitizer report: {line}")
            elif "FORBIDDEN_CALL" in line.raw:
                continue
            elif line.level == "error" and not any(
                    re.search(pattern, line.text) for pattern in self._expected_errors):
                found.append(f"unexpected error: {line}")
        return found + self._forbidden_calls()

    def _forbidden_calls(self) -> list[str]:
        """No pattern of expect_error() allows these, in either format or in a log.file."""
        logs = {self.log.path, self.folder / self.settings.get("log", {}).get("file", "")}
        return [f"see server/jail/filter.c: {line}"
                for log in logs if log.is_file() and not log.is_relative_to("/dev")
                for line in log.read_text(errors="replace").splitlines()
                if "FORBIDDEN_CALL" in line and not self.trespasses]

    # Processes

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self) -> int:
        """The master's, also when a prefix such as strace stands between us and it."""
        assert self.process, "the relay was never started"
        if not self.prefix:
            return self.process.pid
        ours = {}
        for process in session_members(self.process.pid):
            with contextlib.suppress(OSError):
                if self.binary.samefile(f"/proc/{process.pid}/exe"):
                    ours[process.pid] = process.parent
        return next((pid for pid, parent in ours.items() if parent not in ours), self.process.pid)

    def pids(self) -> list[int]:
        """Every living process of the latest start."""
        return [member.pid for member in session_members(self.process.pid)] if self.process else []

    def children(self, name: str = "") -> list[int]:
        """Living children, oldest first: all, those of a role ("sender"), or "sender/default"."""
        started = (_STARTED.match(line.text) for line in self.lines()[self._run_start:])
        return [int(found[2]) for found in started
                if found and name in ("", found[1], found[1].partition("/")[0])
                and find_process(int(found[2]))]

    def child(self, name: str) -> int:
        """The youngest child of that name, once there is one."""
        return self.wait_for(lambda: self.children(name), f"a child named {name}")[-1]

    # The log, which spans restarts. `since` is an earlier len(relay.lines()).

    def lines(self, pattern: str = "", *, level: Optional[str] = None,
              since: int = 0) -> list[Line]:
        return [line for line in self.log.lines()[since:]
                if level in (None, line.level) and (not pattern or re.search(pattern, line.text))]

    def events(self, name: str, **fields: object) -> list[Line]:
        """For example events("DEFERRED", id=queue_id, code=451)."""
        return [line for line in self.log.lines() if line.name == name and line.has(**fields)]

    def log_tail(self, count: int = 80) -> str:
        lines = (line.raw for line in self.lines()[-count:])
        return "\n".join([f"--- the log of the relay on port {self.port} ends:", *lines])

    def wait_for(self, condition: Callable[[], Optional[T]], what: str,
                 timeout: float = DEADLINE) -> T:
        """Like the plain wait_for(), but gives up as soon as the relay has ended."""
        def check() -> Optional[T]:
            ended = not self.running
            value = condition()
            assert value or not ended, f"the relay ended before {what}\n{self.log_tail()}"
            return value

        return wait_for(check, what, timeout)

    def wait_for_line(self, pattern: str, *, level: Optional[str] = None, since: int = 0,
                      timeout: float = DEADLINE) -> Line:
        return self.wait_for(lambda: self.lines(pattern, level=level, since=since),
                             f"a line that matches {pattern!r}", timeout)[0]

    def wait_for_events(self, name: str, count: int, **fields: object) -> list[Line]:
        self.wait_for(lambda: len(self.events(name, **fields)) >= count,
                      f"{count} x {name} {fields}")
        return self.events(name, **fields)

    def wait_for_event(self, name: str, **fields: object) -> Line:
        return self.wait_for_events(name, 1, **fields)[0]

    # Submitting

    def send(self, message: Union[str, bytes, None] = None, *, sender: str = SENDER,
             to: Union[str, Sequence[str]] = RECIPIENT, options: Sequence[str] = (),
             port: Optional[int] = None) -> str:
        """Submits through smtplib and returns the queue id. Any refusal raises smtplib's error."""
        if isinstance(message, str):
            message = re.sub(r"\r?\n", "\r\n", message).encode()
        recipients = [to] if isinstance(to, str) else to
        if not "".join([sender, *recipients]).isascii() and "SMTPUTF8" not in options:
            options = [*options, "SMTPUTF8"]
        with contextlib.closing(
                smtplib.SMTP("127.0.0.1", port or self.port, "client.test", DEADLINE)) as smtp:
            smtp.ehlo()
            code, text = smtp.mail(sender, options)
            if code != 250:
                raise smtplib.SMTPSenderRefused(code, text, sender)
            for recipient in recipients:
                code, text = smtp.rcpt(recipient)
                if code != 250:
                    raise smtplib.SMTPRecipientsRefused({recipient: (code, text)})
            code, text = smtp.data(make_message() if message is None else message)
            if code != 250:
                raise smtplib.SMTPDataError(code, text)
            with contextlib.suppress(OSError):
                smtp.quit()
        return text.split()[-1].decode()

    def connect(self, port: Optional[int] = None, **options: Any) -> Client:
        """A raw client that has read the greeting. The options are Client's."""
        return Client(port or self.port, **options)

    def begin_message(self, text: bytes) -> Client:
        """A raw client that has sent this text after DATA."""
        client = self.connect()
        client.ehlo()
        client.envelope()
        client.command("DATA", 354)
        client.write(text)
        return client
