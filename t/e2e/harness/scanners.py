"""Real Rspamd and clamd, on loopback, with rules that need no network."""

import os
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path
from typing import Sequence

from .ports import free_port
from .support import DEADLINE, listening, make_folder, wait_for

VIRUS = "godwit test infection 7f3a9c"
VIRUS_NAME = "Godwit.Test.UNOFFICIAL"

# Each adds its score if the Subject holds the word.
_RSPAMD_RULES = """
for word, score in pairs({ blatant = 20, dubious = 6.5 }) do
  rspamd_config:register_symbol({ name = word:upper(), score = score, callback = function(task)
    return (task:get_header('Subject') or ''):find(word) ~= nil
  end })
end
rspamd_config:register_symbol({ name = 'HASTY', type = 'prefilter', callback = function(task)
  if task:get_header('Subject') == 'hasty' then task:set_pre_result('soft reject', 'Later') end
end })
rspamd_config:register_symbol({ name = 'KNOWN_CLIENT', score = -1, callback = function(task)
  local to = task:get_recipients('smtp') or {}
  return tostring(task:get_from_ip()) == '192.0.2.7' and #to == 2
end })
"""


class Daemon:
    """close() it in the end."""

    def __init__(self) -> None:
        self.folder = make_folder()
        self.folder.chmod(0o777)
        self.port = free_port()

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def start(self, command: Sequence[str]) -> None:
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, start_new_session=True)
        try:
            wait_for(self._is_up, f"{command[0]} to answer")
        except BaseException:
            self.close()
            raise

    def answers(self) -> bool:
        raise NotImplementedError

    def freeze(self) -> None:
        os.killpg(self.process.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.killpg(self.process.pid, signal.SIGCONT)

    def close(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait(DEADLINE)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _is_up(self) -> bool:
        assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
        return listening(self.port) and self.answers()


class Clamd(Daemon):
    """Knows one virus, and takes streams of up to 20 MB."""

    def __init__(self) -> None:
        super().__init__()
        self.write("test.ndb", f"Godwit.Test:0:*:{VIRUS.encode().hex()}\n")
        settings = self.write("clamd.conf", (
            f"Foreground yes\nTCPAddr 127.0.0.1\nTCPSocket {self.port}\nStreamMaxLength 20M\n"
            f"DatabaseDirectory {self.folder}\nTemporaryDirectory {self.folder}\n"))
        self.start(["clamd", f"--config-file={settings}"])

    def answers(self) -> bool:
        with socket.create_connection(("127.0.0.1", self.port), DEADLINE) as connection:
            connection.sendall(b"zPING\0")
            return connection.recv(16) == b"PONG\0"


class Rspamd(Daemon):
    """Rejects "blatant" subjects and marks "dubious" ones. It is a milter on milter_port."""

    def __init__(self) -> None:
        super().__init__()
        self.milter_port = free_port()
        rules = self.write("rules.lua", _RSPAMD_RULES)
        settings = self.write("rspamd.conf", f"""
            lua = "{rules}";
            logging {{ type = "console"; level = "warning"; }}
            options {{
              filters = ""; disable_monitoring = true; disable_hyperscan = true;
              pidfile = "{self.folder}/pid"; tempdir = "{self.folder}";
              hs_cache_dir = "{self.folder}";
              url_tld = "{self.write('tld', 'test' + chr(10))}";
              dns {{ nameserver = "127.0.0.1:{free_port()}"; }}
            }}
            lang_detection {{ languages = "{self.folder}"; }}
            actions {{ reject = 15; add_header = 6; }}
            worker "normal" {{ bind_socket = "127.0.0.1:{self.port}"; count = 1; }}
            worker "rspamd_proxy" {{
              bind_socket = "127.0.0.1:{self.milter_port}"; count = 1; milter = true;
              upstream "local" {{ default = true; hosts = "127.0.0.1:{self.port}"; }}
            }}
        """)
        self.start(["rspamd", "--no-fork", "--insecure", f"--config={settings}",
                    *(f"--var={name}={self.folder}" for name in ("DBDIR", "RUNDIR", "LOGDIR"))])

    def url(self, path: str) -> str:
        return f"http://127.0.0.1:{self.port}{path}"

    def answers(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url("/ping"), timeout=DEADLINE) as reply:
            return b"pong" in reply.read()
