"""An OAuth token endpoint, and a real Dovecot that checks its tokens for Postfix."""

import contextlib
import http.server
import json
import secrets
import shutil
import socketserver
import subprocess
import threading
from typing import Any, Callable, Optional
from urllib.parse import parse_qsl

from .certs import Certificate
from .ports import free_port
from .support import DEADLINE, listening, make_folder, wait_for, witnesses
from .web_service import Answer, WebService

Form = dict[str, str]


class TokenEndpoint:
    """Lists each request's form in `requests`, and each access token that it gives in `issued`.

    It takes a refresh token once, if `rotates` is set. `refusal` may answer in its place.
    """

    def __init__(self, certificate: Certificate) -> None:
        self.requests: list[Form] = []
        self.issued: list[str] = []
        self.lifetime = 3600
        self.length = 40
        self.refresh_token, self.rotates = "first-refresh-token", False
        self.refusal: Callable[[Form], Optional[Answer]] = lambda form: None
        self.open = threading.Event()  # Clear it to hold the replies back.
        self.open.set()
        self.context = certificate.server_context()
        owner = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                form = dict(parse_qsl(
                    self.rfile.read(int(self.headers["Content-Length"])).decode()))
                owner.requests.append(form)
                owner.open.wait()
                answer = owner.refusal(form) or owner._grant(form)
                body = json.dumps(answer.value).encode()
                self.send_response(answer.status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: Any) -> None:
                pass

        def serve(connection: Any, peer: Any, server: Any) -> Any:
            with contextlib.suppress(OSError), \
                    self.context.wrap_socket(connection, server_side=True) as secured:
                Handler(secured, peer, server)

        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}/token"
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", self.port), serve)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def _grant(self, form: Form) -> Answer:
        granted = {"token_type": "Bearer", "expires_in": self.lifetime}
        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] != self.refresh_token:
                return Answer({"error": "invalid_grant"}, 400)
            if self.rotates:
                granted["refresh_token"] = self.refresh_token = secrets.token_hex(400)
        self.issued.append(secrets.token_hex(self.length // 2))
        return Answer(granted | {"access_token": self.issued[-1]})

    def close(self) -> None:
        self.open.set()
        self._server.shutdown()
        self._server.server_close()


_DOVECOT = """\
base_dir = {folder}/run
state_dir = {folder}/run
log_path = {folder}/dovecot.log
protocols =
listen = 127.0.0.1
ssl = no
auth_mechanisms = xoauth2 oauthbearer
auth_failure_delay = 0
auth_verbose = yes
service anvil {{
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service auth {{
  inet_listener postfix {{
    port = {port}
  }}
}}
"""

_OAUTH2 = """\
introspection_url = {url}
introspection_mode = post
active_attribute = active
active_value = true
"""


class Dovecot:
    """Needs root. It takes the endpoint's tokens as those of `user`. close() it in the end."""

    def __init__(self, endpoint: TokenEndpoint, user: str) -> None:
        self.folder = make_folder()
        self.port = free_port()
        self.revoked: set[str] = set()
        self.main_cf = ("smtpd_sasl_auth_enable = yes\nsmtpd_sasl_type = dovecot\n"
                        f"smtpd_sasl_path = inet:127.0.0.1:{self.port}\n"
                        "smtpd_client_restrictions = permit_sasl_authenticated, reject\n")
        self._introspection = WebService()
        self._introspection.answer = lambda request: Answer({
            "email": user,
            "active": request.form["token"] in set(endpoint.issued) - self.revoked})
        (self.folder / "dovecot.conf").write_text(
            self._token_check() + _DOVECOT.format(folder=self.folder, port=self.port))
        with (self.folder / "dovecot.log").open("a") as output:
            self._process = subprocess.Popen(
                ["dovecot", "-F", "-c", self.folder / "dovecot.conf"], stdin=subprocess.DEVNULL,
                stdout=output, stderr=output)
        witnesses.append(self.log)
        try:
            wait_for(lambda: self._process.poll() is not None or listening(self.port),
                     "Dovecot to listen")
            assert self._process.poll() is None, self.log()
        except BaseException:
            self.close()
            raise

    def _token_check(self) -> str:
        """Dovecot 2.4 reads no configuration of 2.3, and has moved these settings."""
        settings = _OAUTH2.format(url=self._introspection.url)
        if subprocess.check_output(["dovecot", "--version"]).startswith(b"2.3"):
            (self.folder / "oauth2.conf").write_text(settings)
            return f"passdb {{\n  driver = oauth2\n  args = {self.folder}/oauth2.conf\n}}\n"
        return ("dovecot_config_version = 2.4.0\ndovecot_storage_version = 2.4.0\n"
                f"oauth2 {{\n{settings}}}\n")

    def log(self) -> str:
        return (self.folder / "dovecot.log").read_text(errors="replace")

    def close(self) -> None:
        witnesses.remove(self.log)
        self._process.terminate()
        self._process.wait(DEADLINE)
        self._introspection.close()
        shutil.rmtree(self.folder, ignore_errors=True)
