"""A real Postfix that takes mail for example.test on loopback, and sends none off the machine."""

import shutil
import subprocess
from typing import Optional

from .certs import Certificate
from .ports import free_port
from .support import DEADLINE, listening, make_folder, wait_for, witnesses

_MAIN_CF = """\
compatibility_level = 3.2
queue_directory = {folder}/spool
data_directory = {folder}/data
maillog_file = {folder}/postfix.log
maillog_file_prefixes = {folder}
myhostname = postfix.test
mydestination =
mynetworks =
alias_maps =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
in_flow_delay = 0
smtputf8_enable = yes
smtpd_peername_lookup = no
smtpd_client_connection_count_limit = 0
smtpd_relay_restrictions = reject_unauth_destination
smtpd_data_restrictions = reject_unauth_pipelining
smtpd_discard_ehlo_keywords = {hidden}
smtpd_error_sleep_time = 0
strict_rfc821_envelopes = yes
smtpd_tls_security_level = may
smtpd_tls_cert_file = {certificate.cert}
smtpd_tls_key_file = {certificate.key}
virtual_mailbox_domains = example.test
virtual_mailbox_base = {folder}/mail
virtual_mailbox_maps = regexp:{{ {{ !/^nobody[0-9]*@/ inbox/ }} }}
virtual_transport = {transport}
default_transport = {way_back}
relay_transport = error
virtual_uid_maps = static:65534
virtual_gid_maps = static:65534
"""

_MASTER_CF = """\
127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
tlsmgr unix - - n - 1 tlsmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
scache unix - - n - 1 scache
virtual unix - n n - - virtual
postlog unix-dgram n - n - 1 postlogd
"""


class Postfix:
    """Needs root. Every local part exists but "nobody", with any number. close() it in the end.

    Mail goes to a mailbox, or by SMTP to the loopback port `forward_to`. Its bounces go nowhere, or
    to the loopback port `bounce_to`. `main_cf` adds lines to that file.
    """

    host = "127.0.0.1"

    def __init__(self, certificate: Certificate, forward_to: Optional[int] = None,
                 chunking: bool = True, bounce_to: Optional[int] = None,
                 main_cf: str = "") -> None:
        transport = f"smtp:[127.0.0.1]:{forward_to}" if forward_to else "virtual"
        self.folder = make_folder()
        self.port = free_port()
        for name in ("etc", "spool", "mail"):
            (self.folder / name).mkdir()
        shutil.chown(self.folder / "mail", 65534, 65534)
        (self.folder / "etc/main.cf").write_text(
            _MAIN_CF.format(folder=self.folder, certificate=certificate, transport=transport,
                            way_back=f"smtp:[127.0.0.1]:{bounce_to}" if bounce_to else "error",
                            hidden="" if chunking else "chunking") + main_cf)
        (self.folder / "etc/master.cf").write_text(_MASTER_CF.format(port=self.port))
        (self.folder / "postfix.log").touch()
        witnesses.append(self.log)
        try:
            self._control("start")
            wait_for(lambda: listening(self.port), "Postfix to listen")
        except BaseException:
            witnesses.remove(self.log)
            raise

    def log(self) -> str:
        return (self.folder / "postfix.log").read_text(errors="replace")

    def wait_for_messages(self, count: int) -> list[bytes]:
        """As in the mailbox: lines end in LF."""
        inbox = self.folder / "mail/inbox/new"
        wait_for(lambda: len(list(inbox.glob("*"))) >= count, f"{count} message(s) in the mailbox")
        return [file.read_bytes() for file in inbox.iterdir()]

    def close(self) -> None:
        witnesses.remove(self.log)
        self._control("abort")
        shutil.rmtree(self.folder, ignore_errors=True)

    def _control(self, action: str) -> None:
        done = subprocess.run(["postfix", "-c", self.folder / "etc", action], text=True,
                              capture_output=True, timeout=DEADLINE, check=False)
        assert done.returncode == 0, f"postfix {action} failed: {done.stderr}{self.log()}"
