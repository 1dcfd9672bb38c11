"""What became of each message of the soak, by the next hop's account and by the webhook's."""

import http.server
import re
import threading
from collections import Counter
from typing import Any

from harness import free_port
from rig import LOOPBACK, FastSink

_OUTCOME = re.compile(rb'"event":"(ACCEPTED|REJECTED|DEFERRED)"[^}]*?"to":"r(\d+)@')
_LOAD_SENDER = -1  # As in sink.c.


class Ledger:
    """Receives the webhook at `url`. close() it in the end."""

    def __init__(self, count: int) -> None:
        self.stalled: set[int] = set()
        self.notices = 0
        self.outcomes = 0  # Messages for which a final event has come.
        self._arrived = bytearray(count)
        self._reported = {name: bytearray(count)
                          for name in (b"ACCEPTED", b"REJECTED", b"DEFERRED")}
        self._arrivals_read = 0
        self._lock = threading.Lock()
        ledger = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                ledger._note_events(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_: Any) -> None:
                pass

        self._server = http.server.ThreadingHTTPServer((LOOPBACK, free_port()), Handler)
        self.url = f"http://{LOOPBACK}:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _note_events(self, body: bytes) -> None:
        with self._lock:
            for name, digits in _OUTCOME.findall(body):
                seen, number = self._reported[name], int(digits)
                self.outcomes += name != b"DEFERRED" and not seen[number]
                seen[number] = 1

    def note_arrivals(self, sink: FastSink, least_size: int) -> None:
        for arrival in sink.arrivals(self._arrivals_read):
            self._arrivals_read += 1
            if arrival.recipient == _LOAD_SENDER:
                self.notices += 1
            else:
                assert arrival.size >= least_size, f"message {arrival.recipient} was cut short"
                self._arrived[arrival.recipient] += 1

    def balance(self, most_repeats: int) -> str:
        """Fails unless each message met the fate that sink.c holds for it. Returns a summary."""
        accepted, rejected, deferred = self._reported.values()
        totals: Counter[str] = Counter()
        for number, arrivals in enumerate(self._arrived):
            doomed = number % 100 == 1 or number % 1000 == 2 or number in self.stalled
            fate = arrivals > 0, accepted[number] > 0, rejected[number] > 0
            assert fate == (not doomed, not doomed, doomed), (
                f"message {number}: (arrived, ACCEPTED, REJECTED) is {fate}")
            totals["bounced" if doomed else "delivered"] += 1
        totals["deferred"] = sum(deferred)
        totals["repeated"] = sum(self._arrived) - totals["delivered"]
        totals["notices"] = self.notices
        summary = ", ".join(f"{count:,} {what}" for what, count in totals.items())
        assert totals["repeated"] <= most_repeats, f"too many repeats: {summary}"
        assert 0 <= self.notices - totals["bounced"] <= most_repeats, f"notices: {summary}"
        assert totals["deferred"] >= len(deferred) // 20 - most_repeats, f"deferrals: {summary}"
        return summary
