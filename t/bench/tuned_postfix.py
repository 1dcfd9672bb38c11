"""A Postfix that delivers by MX, and is told all that it can use about the providers."""

import subprocess
from pathlib import Path
from typing import Sequence

from harness import DEADLINE, wait_for
from harness.support import listening
from internet import Provider

_MAIN_CF = """\
compatibility_level = 3.2
queue_directory = {folder}/spool
data_directory = {folder}/data
maillog_file = {folder}/postfix.log
maillog_file_prefixes = {folder}
myhostname = relay.test
mydestination =
mynetworks = 127.0.0.1
alias_maps =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtpd_peername_lookup = no
in_flow_delay = 0
default_process_limit = 200
transport_maps = texthash:{folder}/etc/transport
smtp_tls_security_level = may
smtp_tls_connection_reuse = yes
smtp_tls_session_cache_database = btree:{folder}/data/sessions
# A refused connection is to cost seconds, not minutes.
queue_run_delay = 1s
minimal_backoff_time = 1s
maximal_backoff_time = 2s
"""

_MASTER_CF = """\
127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n - 0 flush
retry unix - - n - - error
proxymap unix - - n - - proxymap
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
tlsmgr unix - - n - 1 tlsmgr
tlsproxy unix - - n - 0 tlsproxy
smtp unix - - n - - smtp
postlog unix-dgram n - n - 1 postlogd
"""


class TunedPostfix:
    """Needs root, and asks the DNS server at 127.0.0.1:53. close() it in the end."""

    def __init__(self, folder: Path, port: int, providers: Sequence[Provider]) -> None:
        self._etc = folder / "etc"
        self._etc.mkdir(parents=True)
        (folder / "spool").mkdir()
        main, master, transports = _MAIN_CF.format(folder=folder), _MASTER_CF.format(port=port), ""
        for provider in providers:
            name, limit = provider.name, provider.connections
            main += (f"{name}_initial_destination_concurrency = {limit}\n"
                     f"{name}_destination_concurrency_limit = {limit}\n")
            master += f"{name} unix - - n - {limit if provider.one_site else '-'} smtp\n"
            # Postfix shares connections and limits only among domains with the same next hop.
            next_hop = f"[{provider.host(0)[0]}]" if provider.one_site else ""
            transports += f".{name}.test {name}:{next_hop}\n"
        for name, text in {"main.cf": main, "master.cf": master, "transport": transports,
                           "resolv.conf": "nameserver 127.0.0.1\n"}.items():
            (self._etc / name).write_text(text)
        # Postfix has no setting for its resolver, so it gets a view of /etc of its own.
        self._run("unshare", "--mount", "sh", "-c",
                  'mount --bind "$0/resolv.conf" /etc/resolv.conf && exec postfix -c "$0" start',
                  self._etc)
        wait_for(lambda: listening(port), "Postfix to listen")

    def close(self) -> None:
        self._run("postfix", "-c", self._etc, "abort")

    def _run(self, *command: object) -> None:
        done = subprocess.run(list(map(str, command)), text=True, capture_output=True,
                              timeout=DEADLINE, check=False)
        log = self._etc.with_name("postfix.log")
        assert done.returncode == 0, f"Postfix: {done.stderr}{log.exists() and log.read_text()}"
