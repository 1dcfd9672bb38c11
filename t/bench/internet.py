"""Puts distance and connection limits in front of two sinks. distance.py runs it as a process.

It takes connections on port 25 of every address, so it needs a network of its own. The address
tells it which provider is meant. For each connection it prints "taken" or "refused".
"""

import asyncio
import collections
import ipaddress
import sys
from typing import NamedTuple, Optional, cast

SMTP_PORT = 25
PLAIN_SINK, CHUNKING_SINK = "127.0.0.2", "127.0.0.3"
REFUSAL = b"421 4.7.0 You have too many connections here\r\n"


class Provider(NamedTuple):
    name: str
    messages: int
    domains: int
    one_site: bool  # Otherwise each domain has an MX host of its own.
    round_trip: float  # In seconds.
    connections: int  # That each MX host takes.
    chunking: bool

    def domain(self, number: int) -> str:
        return f"d{number}.{self.name}.test"

    def host(self, domain_number: int) -> tuple[str, str]:
        """The name and address of that domain's MX host."""
        number = 0 if self.one_site else domain_number
        index = [provider.name for provider in PROVIDERS].index(self.name)
        first = ipaddress.IPv4Address(f"127.{index + 1}.0.1")
        return f"mx{number}.{self.name}.test", str(first + number)


PROVIDERS = (
    Provider("mailboxes", 3000, 1, True, 0.04, 15, True),
    Provider("hosting", 1600, 250, True, 0.06, 20, True),
    Provider("isp", 200, 2, True, 0.09, 3, False),
    Provider("companies", 500, 300, False, 0.12, 5, False),
)

_open: collections.Counter[str] = collections.Counter()  # By the MX host's address.


class End(asyncio.Protocol):
    """One end of a long wire. What it reads comes out of the other end later, and so does EOF."""

    def __init__(self, delay: float = 0, other: Optional["End"] = None) -> None:
        self.delay, self.other = delay, other
        self._under_way: collections.deque[bytes] = collections.deque()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        # Timers for the same moment ring in any order, so the queue keeps the bytes in theirs.
        self._under_way.append(data)
        asyncio.get_running_loop().call_later(self.delay, self._pass_on)

    def connection_lost(self, error: Optional[Exception]) -> None:
        self.data_received(b"")

    def _pass_on(self) -> None:
        data = self._under_way.popleft()
        if self.other is None or self.other.transport.is_closing():
            return
        if data:
            self.other.transport.write(data)
        else:
            self.other.transport.close()


class FarEnd(End):
    """The provider's. The connection counts against its limit until this end is closed."""

    def __init__(self, near: "NearEnd") -> None:
        super().__init__(near.delay, near)
        self._address = near.address

    def connection_lost(self, error: Optional[Exception]) -> None:
        _open[self._address] -= 1
        super().connection_lost(error)


class NearEnd(End):
    """The relay's."""

    def __init__(self, sink_port: int) -> None:
        super().__init__()
        self._sink_port = sink_port

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.address: str = transport.get_extra_info("sockname")[0]
        provider = PROVIDERS[int(self.address.split(".")[1]) - 1]
        self.delay = provider.round_trip / 2
        self._opening = asyncio.create_task(self._open(provider))

    async def _open(self, provider: Provider) -> None:
        await asyncio.sleep(3 * self.delay)  # TCP's handshake crosses the wire three times.
        if _open[self.address] >= provider.connections:
            print("refused", flush=True)
            await asyncio.sleep(self.delay)
            self.transport.write(REFUSAL)
            self.transport.close()
            return
        print("taken", flush=True)
        _open[self.address] += 1
        _, self.other = await asyncio.get_running_loop().create_connection(
            lambda: FarEnd(self), CHUNKING_SINK if provider.chunking else PLAIN_SINK,
            self._sink_port)
        if self.transport.is_closing():
            self.other.transport.close()


async def _serve(sink_port: int) -> None:
    server = await asyncio.get_running_loop().create_server(
        lambda: NearEnd(sink_port), "0.0.0.0", SMTP_PORT, backlog=1024)
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
