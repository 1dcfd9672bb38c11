"""The set-ups in examples/postfix/, and a Postfix that has its own defaults.

An example is a godwit.toml. Its comments hold other files, indented below a line such as
"# Postfix has in /etc/postfix/main.cf:".
"""

import json
import os
import re
import subprocess
import tomllib

from api_support import TOP
from harness import DEADLINE, wait_for
from harness.support import listening, witnesses

EXAMPLES = {path.stem: path for path in sorted(TOP.glob("examples/postfix/*.toml"))}
PASSWORD = "correct horse"

_FILE = re.compile(r"^# \w+ has in (\S+):\n((?:#     .*\n)+)", re.M)

_MAIN_CF = """\
compatibility_level = 3.6
queue_directory = {folder}/spool
data_directory = {folder}/data
maillog_file = {folder}/log
maillog_file_prefixes = {folder}
alias_maps =
inet_protocols = ipv4
"""

_MASTER_CF = """\
smtp inet n - n - - smtpd
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
tlsmgr unix - - n - 1 tlsmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n - 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
relay unix - - n - - smtp
showq unix n - n - - showq
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""


def table_rows(heading):
    """For each row of the guide's table under that heading, the code in each of its two cells."""
    guide = (TOP / "docs/guides/postfix.md").read_text()
    section = guide.split(f"# {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"(?m)^\| (`.*) \| (.*) \|$", section)
    assert rows
    return [[re.findall("`(.*?)`", cell) for cell in row] for row in rows]


class Example:
    """One set-up, with /etc moved below `root`, where the files that it names are made."""

    def __init__(self, name, root, ca, replacements=()):
        text = EXAMPLES[name].read_text().replace("/etc/", f"{root}/etc/")
        for said, real in ('user = "godwit"', 'user = "nobody"'), *replacements:
            text = text.replace(said, real)
        self.etc = root / "etc"
        for folder in "godwit", "postfix", "ssl/certs":
            (self.etc / folder).mkdir(parents=True)
        self.settings = tomllib.loads(text)
        (self.etc / "godwit/sendmail.toml").touch()
        for path, lines in _FILE.findall(text):
            (root / path).write_text(re.sub("(?m)^#     ", "", lines))
        self.authorities = self.etc / "ssl/certs/ca-certificates.crt"
        self.authorities.write_bytes(ca.cert.read_bytes())
        for source, suffix in zip(ca.issue("relay.example.com"), ("crt", "key")):
            (self.etc / f"ssl/relay.{suffix}").write_bytes(source.read_bytes())
        self.passwords = self.etc / "godwit/passwords"
        self.passwords.write_text(
            "ann:" + subprocess.check_output(["openssl", "passwd", "-6", PASSWORD], text=True))


class StockPostfix:
    """Runs the main.cf, master.cf and tables that are in `folder`. close() it in the end.

    It takes port 25 and delivers where it is told, so start it only in a network namespace.
    """

    def __init__(self, folder, nameserver):
        self.folder = folder
        self.env = {"MAIL_CONFIG": str(folder)}
        for name, first in ("main.cf", _MAIN_CF.format(folder=folder)), ("master.cf", _MASTER_CF):
            file = folder / name
            file.write_text(first + (file.read_text() if file.exists() else ""))
            os.utime(file, (0, 0))  # Postfix waits for a new file to settle.
        (folder / "spool").mkdir()
        (folder / "log").touch()
        (folder / "resolv.conf").write_text(f"nameserver {nameserver}\n")
        for table in re.findall(r"hash:(\S+)", (folder / "main.cf").read_text()):
            self.run("postmap", table)
        self.run("unshare", "--mount", "sh", "-c",
                 'mount --bind "$MAIL_CONFIG/resolv.conf" /etc/resolv.conf && postfix start')
        witnesses.append(self.log)
        wait_for(lambda: listening(25), "Postfix to listen")

    def run(self, *command, text=""):
        done = subprocess.run(command, env=os.environ | self.env, input=text, text=True,
                              capture_output=True, timeout=3 * DEADLINE, check=False)
        assert done.returncode == 0, f"{command}: {done.stderr}{self.log()}"
        return done.stdout

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def queue(self):
        return [json.loads(line) for line in self.run("postqueue", "-j").splitlines()]

    def close(self):
        witnesses.remove(self.log)
        if (self.folder / "spool/pid/master.pid").exists():  # It may have been stopped.
            subprocess.run(["postfix", "-c", self.folder, "abort"], capture_output=True,
                           timeout=DEADLINE, check=False)
