"""A real Exim and a real OpenSMTPD that take mail for example.test on loopback, and can send none.

Their Debian packages conflict with Postfix, so ./bootstrap check only unpacks them. Each runs in a
mount namespace of its own, which has the accounts and folders that its package would have made.
"""

import os
import shutil
import subprocess
from pathlib import Path

from .certs import Certificate
from .ports import free_port
from .support import DEADLINE, listening, make_folder, wait_for, witnesses

UNPACKED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "godwit/mail-servers"

_ACCOUNTS = {"root": 0, "Debian-exim": 65531, "opensmtpd": 65532, "opensmtpq": 65533,
             "nobody": 65534}

_MOUNTS = """\
for name in passwd group hosts resolv.conf; do mount --bind $name /etc/$name; done
for name in /run /var/lib /var/spool; do mount -t tmpfs -o mode=755 none $name; done
mkdir -p /var/lib/opensmtpd/empty
mount --bind "$0/usr/libexec" /usr/libexec
exec "$@"
"""

_EXIM = """\
primary_hostname = exim.test
local_interfaces = <; 127.0.0.1.{port}
spool_directory = {folder}/mail/spool
log_file_path = {folder}/mail/%slog
keep_environment =
deliver_drop_privilege
smtp_accept_queue_per_connection = 0
chunking_advertise_hosts = {chunking_hosts}
tls_certificate = {folder}/server.pem
acl_smtp_rcpt = recipient

begin acl
recipient:
  deny local_parts = ^nobody
       message = User unknown
  accept domains = example.test

begin routers
everybody:
  driver = accept
  transport = inbox

begin transports
inbox:
  driver = appendfile
  directory = {folder}/mail/inbox
  maildir_format
  headers_add = Delivered-To: $local_part@$domain
"""

_OPENSMTPD = """\
table everybody {{ "@" = "nobody" }}
listen on 127.0.0.1 port {port} hostname opensmtpd.test
action inbox maildir "{folder}/mail/inbox" virtual <everybody>
match from any for rcpt-to regex "^nobody" reject
match from any for domain example.test action inbox
"""


class UnpackedServer:
    """Needs root. Local parts that begin with "nobody" are unknown. close() it in the end."""

    host = "127.0.0.1"

    def __init__(self, certificate: Certificate, account: str, config: str, *command: str) -> None:
        self.folder = make_folder()
        self.port = free_port()
        files = {
            "passwd": "".join(f"{name}:x:{n}:{n}::/:/bin/sh\n" for name, n in _ACCOUNTS.items()),
            "group": "".join(f"{name}:x:{n}:\n" for name, n in _ACCOUNTS.items()),
            "hosts": f"127.0.0.1 localhost {os.uname().nodename}\n",
            "resolv.conf": "lookup file\n",
            "server.pem": certificate.cert.read_text() + certificate.key.read_text(),
            "server.conf": config.format(folder=self.folder, port=self.port),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        os.chown(self.folder / "server.pem", 0, _ACCOUNTS[account])
        (self.folder / "server.pem").chmod(0o640)
        (self.folder / "mail").mkdir()
        os.chown(self.folder / "mail", _ACCOUNTS[account], _ACCOUNTS[account])
        with (self.folder / "mail/output.log").open("w") as output:
            self._process = subprocess.Popen(
                ["unshare", "--mount", "sh", "-ec", _MOUNTS, UNPACKED, *command,
                 self.folder / "server.conf"],
                cwd=self.folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        witnesses.append(self.log)
        try:
            wait_for(lambda: self._process.poll() is not None or listening(self.port),
                     f"{command[0]} to listen")
            assert self._process.poll() is None, self.log()
        except BaseException:
            self.close()
            raise

    def log(self) -> str:
        return "".join(file.read_text(errors="replace") for file in self.folder.glob("mail/*log"))

    def wait_for_messages(self, count: int) -> list[bytes]:
        """As in the mailbox: lines end in LF."""
        inbox = self.folder / "mail/inbox/new"
        wait_for(lambda: len(list(inbox.glob("*"))) >= count, f"{count} message(s) in the mailbox")
        return [file.read_bytes() for file in inbox.iterdir()]

    def close(self) -> None:
        witnesses.remove(self.log)
        self._process.terminate()
        self._process.wait(DEADLINE)
        shutil.rmtree(self.folder, ignore_errors=True)


class Exim(UnpackedServer):
    program = UNPACKED / "usr/sbin/exim4"

    def __init__(self, certificate: Certificate, chunking: bool = True) -> None:
        config = _EXIM.replace("{chunking_hosts}", "*" if chunking else "")
        super().__init__(certificate, "Debian-exim", config, str(self.program), "-bdf", "-C")


class OpenSmtpd(UnpackedServer):
    """Without TLS, as Debian 12's completes no handshake with the tests' certificates."""

    program = UNPACKED / "usr/sbin/smtpd"

    def __init__(self, certificate: Certificate) -> None:
        super().__init__(certificate, "nobody", _OPENSMTPD, str(self.program), "-d", "-f")
