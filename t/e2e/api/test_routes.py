"""The table of routes: what it refuses, and that openapi.yaml and godwitctl agree with it."""

import contextlib
import http.server
import json
import re
import threading
from urllib.parse import parse_qsl, urlsplit

from harness.ctl import Ctl
from api_support import OPERATIONS, TOP, resolve


def read_table():
    """By "VERB /path/{name}": the scope, whether others are refused, and each parameter's type."""
    text = (TOP / "server/ipc/routes.list").read_text().replace("\\\n", "")
    for name, body in reversed(re.findall(r"^#define (\w+) (.*)", text, re.M)):
        text = re.sub(rf"\b{name}\b", body, text)
    rows = re.findall(r'^IN_\w+\("(\w+)", "(.*?)", SCOPE_(\w+)[^,]*, (.*?\))$(?!\n )',
                      text, re.M | re.S)
    return {verb + " " + re.sub(r":(\w+)", r"{\1}", path): (
        scope.lower(), "ONLY(" in rest,
        {name: (kind, detail) for kind, name, detail
         in re.findall(r'(\w+)\("(\w+)"(?:, "?([^")]*))?', rest)})
        for verb, path, scope, rest in rows}


TABLE = read_table()


def properties_of(schema):
    inherited = properties_of(resolve(schema)) if "$ref" in schema else {}
    return inherited | schema.get("properties", {})


def described_parameters(operation):
    found = {}
    for each in operation.get("parameters", []):
        if each["in"] == "query":
            found |= properties_of(each["schema"]) or {each["name"]: each["schema"]}
    content = operation.get("requestBody", {}).get("content", {})
    return found | properties_of(content.get("application/json", {}).get("schema", {}))


def test_openapi_gives_the_tables_scopes_and_parameters():
    assert set(TABLE) == set(OPERATIONS)
    for name, (scope, _, parameters) in TABLE.items():
        assert OPERATIONS[name]["x-scope"] == scope.replace("metrics", "read"), name
        if name in ("POST /send", "POST /send-batch", "POST /report-bounce"):  # Whole documents.
            continue
        described = described_parameters(OPERATIONS[name])
        assert set(described) == set(parameters), name
        for key, (kind, detail) in parameters.items():
            expected = {"TEXT": lambda: {"maxLength": int(detail)},
                        "COUNT": lambda: {"minimum": 1, "maximum": int(detail)},
                        "FLAG": lambda: {"type": "boolean"}, "ANY": dict,
                        "CHOICE": lambda: {"enum": re.split(", | or ", detail)}}[kind]()
            assert described[key].items() >= expected.items(), (name, key)


def test_a_parameter_that_is_unknown_misplaced_or_wrong_is_refused_by_name(relay):
    api = relay.start().api
    wrong = {"TEXT": ["x" * 1001, 5], "COUNT": ["0", "1001", "x", "-1"], "FLAG": ["yes", None],
             "CHOICE": ["or", "x"], "ANY": []}

    def ask(name, fields, in_query):
        verb, path = re.sub(r"{\w+}", "x", name).split()
        query = "&".join(f"{key}={value}" for key, value in fields.items())
        return api.request(verb, f"{path}?{query}") if in_query else api.request(verb, path, fields)

    def assert_refused(name, key, value, in_query, cause):
        reply = ask(name, {key: value}, in_query)
        assert reply.status == 400 and reply.json["error"].startswith(f"{key} {cause}"), name

    for name, (_, strict, parameters) in TABLE.items():
        is_get = name.startswith("GET")
        if strict:
            assert_refused(name, "colour", "x", True, "is not a parameter")
            assert_refused(name, "colour", "x", is_get, "is not a parameter")
        elif is_get and name != "GET /test-auth":
            assert ask(name, {"colour": "x"}, True).status == ask(name, {}, True).status, name
        for key, (kind, _) in parameters.items():
            if strict:
                assert_refused(name, key, "x", not is_get, "belongs in the")
            for value in wrong[kind]:
                if isinstance(value, str) or not (is_get and kind == "TEXT"):  # Queries are text.
                    assert_refused(name, key, value, is_get, "must be")
    assert not api.get("/pauses").ok()["pauses"]


@contextlib.contextmanager
def recording_api(seen):
    """Stands in for the relay, so that commands get as far as they can with any values."""
    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            url = urlsplit(self.path)
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            seen.append((self.command, url.path, set(dict(parse_qsl(url.query))), set(body)))
            entries = [{"id": "1"}] if "listed" in url.query else []
            first = not {"cursor", "address"} & (seen[-1][2] | seen[-1][3])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"suppressed": entries,
                                         "cursor": "1" if first else None}).encode())

        do_GET = do_PUT = do_POST = do_DELETE = answer

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_godwitctl_asks_only_what_the_table_has(folder):
    ctl = Ctl()
    (folder / "list.csv").write_text("a@b.test")
    operands = {"pause": "provider x", "resume": "zone x", "suppress add": "a@b.test b.test",
                "suppress list": "a@b.test", "suppress remove": "listed@b.test", "status": "",
                "suppress import": str(folder / "list.csv"), "suppress export": "",
                "nodes": ""}
    asked = set()
    for command in re.findall(r"^  (\S+(?: \S+)?)  ", ctl("--help"), re.M):
        usage = ctl(*command.split(), "--help")
        if "--url" not in usage or command == "top":  # It needs a terminal, and asks as list does.
            continue
        options = [f"--{name}=/dev/null" if name.endswith("-file") else
                   f"--{name}=1" if valued else f"--{name}"
                   for name, valued in re.findall(r"^  --([\w-]+)(=?)", usage, re.M)
                   if name not in ("all", "ca", "config", "help", "timeout", "token-file", "url")]
        seen = []
        if command.startswith("tenant"):
            operands[command] = re.search(r"\[OPTION]\.\.\.([A-Z ]*)", usage)[1].lower()
        with recording_api(seen) as url, ctl.start(
                *command.split(), *operands.get(command, "x").split(), *options,
                f"--url={url}") as process:
            _, errors = process.communicate()
        assert seen and process.returncode != 99, (command, errors)
        for verb, path, in_query, in_body in seen:
            name, = (name for name in TABLE
                     if re.fullmatch(re.sub(r"{\w+}", "[^/]*", name), f"{verb} {path}"))
            used, misplaced = (in_query, in_body) if verb == "GET" else (in_body, in_query)
            assert used <= set(TABLE[name][2]) and not misplaced, (command, name)
            asked.add(name)
    assert asked >= {name for name, (_, strict, _) in TABLE.items() if strict} - {
        "GET /access", "GET /status/series", "GET /top", "GET /pauses", "GET /return-paths/{path}"}
