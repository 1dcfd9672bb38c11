"""A DNS server, over UDP and TCP, that knows only what a test tells it."""

import ipaddress
import socket
import socketserver
import threading
from typing import Any, NamedTuple, Optional

from dnslib import QTYPE, RCODE, RR, TXT, DNSRecord

from .ports import free_port

UDP_LIMIT = 512


class Query(NamedTuple):
    name: str
    type: str
    transport: str


def _key(name: str) -> str:
    return name.lower().rstrip(".")


class _TcpServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True


class DnsServer:
    """A name with no record of any type is NXDOMAIN. Aliases are followed, as a resolver would."""

    def __init__(self, port: Optional[int] = None, host: str = "127.0.0.1") -> None:
        self.port = port or free_port()
        self.address = f"{host}:{self.port}"
        self.queries: list[Query] = []
        self.authentic = False  # Whether to claim that answers were validated, if asked.
        self._records: dict[str, list[Any]] = {}
        self._faults: dict[tuple[str, Optional[str]], str] = {}
        self._servers = [socketserver.UDPServer((host, self.port), self._serve_udp),
                         _TcpServer((host, self.port), self._serve_tcp)]
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def add(self, name: str, kind: str, *values: str, ttl: int = 60) -> None:
        """Values are as in a zone file: add("example.test", "MX", "10 mx.example.test")."""
        for value in values:
            if kind == "TXT":
                text = value.encode()
                pieces = [text[at:at + 255] for at in range(0, len(text) or 1, 255)]
                record = RR(name, QTYPE.TXT, ttl=ttl, rdata=TXT(pieces))
            else:
                record, = RR.fromZone(f"{_key(name)}. {ttl} IN {kind} {value}")
            self._records.setdefault(_key(name), []).append(record)

    def add_ptr(self, address: str, name: str) -> None:
        self.add(ipaddress.ip_address(address).reverse_pointer, "PTR", name)

    def fail(self, name: str, how: str = "SERVFAIL", kind: Optional[str] = None) -> None:
        """`how` is a response code, SILENCE, REFERRAL, or TRUNCATE to force TCP.

        The name "*" means all.
        """
        self._faults[_key(name), kind] = how

    def recover(self) -> None:
        """Undoes every fail()."""
        self._faults.clear()

    def remove(self, name: str) -> None:
        del self._records[_key(name)]

    def asked(self, name: str, kind: Optional[str] = None) -> list[Query]:
        return [query for query in self.queries
                if query.name == _key(name) and kind in (None, query.type)]

    def close(self) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _fault(self, name: str, kind: str) -> Optional[str]:
        keys = ((name, kind), (name, None), ("*", kind), ("*", None))
        return next(filter(None, map(self._faults.get, keys)), None)

    def _fill(self, reply: Any, name: str, kind: str) -> None:
        for _ in range(10):
            if name not in self._records:
                reply.header.rcode = RCODE.NXDOMAIN
                return
            records = self._records[name]
            alias = next((record for record in records if record.rtype == QTYPE.CNAME), None)
            if alias is None or kind == "CNAME":
                reply.add_answer(*(record for record in records if QTYPE[record.rtype] == kind))
                return
            reply.add_answer(alias)
            name = _key(str(alias.rdata.label))
        reply.header.rcode = RCODE.SERVFAIL

    def _answer(self, packet: bytes, transport: str) -> bytes:
        request = DNSRecord.parse(packet)
        name, kind = _key(str(request.q.qname)), QTYPE[request.q.qtype]
        self.queries.append(Query(name, kind, transport))
        fault = self._fault(name, kind)
        if fault == "SILENCE":
            return b""
        reply = request.reply()
        reply.header.ad = int(self.authentic and request.header.ad)
        if fault is None or fault == "TRUNCATE":
            self._fill(reply, name, kind)
        elif fault == "REFERRAL":
            reply.header.aa = reply.header.ra = 0
            reply.add_auth(*RR.fromZone("test. 60 IN NS elsewhere.test."))
        else:
            reply.header.rcode = getattr(RCODE, fault)
        if transport == "udp" and (fault == "TRUNCATE" or len(reply.pack()) > UDP_LIMIT):
            reply = request.reply()
            reply.header.tc = 1
        return bytes(reply.pack())

    def _serve_udp(self, request: tuple[bytes, socket.socket], peer: Any, _: Any) -> Any:
        if answer := self._answer(request[0], "udp"):
            request[1].sendto(answer, peer)

    def _serve_tcp(self, connection: socket.socket, *_: Any) -> Any:
        try:
            while size := int.from_bytes(connection.recv(2, socket.MSG_WAITALL), "big"):
                if answer := self._answer(connection.recv(size, socket.MSG_WAITALL), "tcp"):
                    connection.sendall(len(answer).to_bytes(2, "big") + answer)
        except ConnectionError:
            pass
