"""Compares what the two programs did, less ids and times."""

import email
import email.policy
import hashlib
import re
from fnmatch import fnmatchcase

ABSENT = "(absent)"

_VARYING = [(re.compile(pattern), name) for pattern, name in [
    (r"\b[0-9a-f]{18}\b", "ID"),
    (r"\b[0-9a-f]{24}\b", "OBJECT-ID"),
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", "ISO-TIME"),
    (r"\w{3}, \d\d? \w{3} (?!2021)\d{4} \d\d:\d\d:\d\d \+0000", "NOW"),
    (r"<[0-9a-f-]{30,}@", "<RANDOM@"),
    (r"^\d{13}$", "UNIX-MS"),
    (r"^[0-9a-z]{16}$", "SESSION"),
]]


def normal(value):
    if isinstance(value, (int, float)) and value > 1e12:
        return "UNIX-MS"
    if isinstance(value, str):
        for pattern, name in _VARYING:
            value = pattern.sub(name, value)
    return value


def flatten(value, path=""):
    """{"a": [1]} becomes {"a.0": 1}."""
    if not isinstance(value, (dict, list)) or not value:
        return {path: normal(value)}
    flat = {}
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        flat |= flatten(member, f"{path}.{key}" if path else str(key))
    return flat


def assert_alike(old, new, deliberate):
    """`deliberate` maps each reason to patterns for the paths that differ because of it.

    A pattern that ends in =TEXT also says what godwit has there. One that is not needed fails.
    """
    old, new = flatten(old), flatten(new)
    patterns = {pattern for listed in deliberate.values() for pattern in listed}
    unused, unexplained = set(patterns), []
    for path in sorted(old.keys() | new.keys()):
        theirs, ours = old.get(path, ABSENT), new.get(path, ABSENT)
        if theirs != ours or isinstance(theirs, bool) != isinstance(ours, bool):
            fitting = {pattern for pattern in patterns
                       if fnmatchcase(f"{path}={ours}" if "=" in pattern else path, pattern)}
            unused -= fitting
            if not fitting:
                unexplained.append(f"{path}: ZoneMTA {theirs!r:.150}, godwit {ours!r:.150}")
    problems = unexplained + [f"no longer differs: {pattern}" for pattern in sorted(unused)]
    if problems:
        raise AssertionError("\n".join(problems))


def _field(header):
    if hasattr(header, "groups"):
        return [[group.display_name, *(f"{each.display_name} <{each.addr_spec}>"
                                       for each in group.addresses)] for group in header.groups]
    if hasattr(header, "params"):
        parameters = {key: "(any)" if key == "boundary" else value
                      for key, value in header.params.items()}
        return {"value": str(header).partition(";")[0].strip(), **parameters}
    return " ".join(str(header).split())


def _part(part):
    described = {}
    for name, header in part.items():
        described.setdefault(name.lower(), []).append(_field(header))
    described = {name: values[0] if len(values) == 1 else values
                 for name, values in described.items()}
    if part.is_multipart():
        return described | {"parts": [_part(each) for each in part.get_payload()]}
    content = part.get_payload(decode=True)
    text = content.decode(errors="backslashreplace")
    return described | {"content": text if len(text) < 500 else hashlib.sha256(content).hexdigest()}


def as_read(data):
    """A message as a mail reader sees it: its parts, with fields and contents decoded."""
    return _part(email.message_from_bytes(data, policy=email.policy.default))
