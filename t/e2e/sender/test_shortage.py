"""A sender that lacks local ports waits. See test_exhaustion.py for descriptors."""

import contextlib
import socket
from pathlib import Path

import pytest

from harness.dns import DnsServer
from harness.relay import Relay
from harness.replica_set import private_network
from harness.sink import Sink


@pytest.mark.root
@pytest.mark.needs("ip")
def test_running_out_of_local_ports_uses_up_no_attempt():
    with (private_network(), contextlib.closing(DnsServer()) as dns,
          contextlib.closing(Sink()) as sink,
          contextlib.closing(Relay(sink=sink, dns=dns)) as relay, contextlib.ExitStack() as taken):
        relay.start()
        ports = Path("/proc/sys/net/ipv4/ip_local_port_range")  # That of this namespace.
        ports.write_text("60000 60007")
        for _ in range(8):
            taken.enter_context(socket.create_connection((sink.host, sink.port)))
        queue_id = relay.send()
        relay.wait_for_event("SENDER_SHORTAGE", cause="No local port is free")
        ports.write_text("50000 60007")
        relay.wait_for_event("ACCEPTED", id=queue_id, attempt=1)
