"""What the tests of Lua plugins share."""

import json
import smtplib

import pytest

# note(name, ...) logs values for notes() to read.
PRELUDE = """local function note(name, ...) print(app.json.encode { name, ... }) end """


def install(relay, source, name="test", **options):
    """Writes the script, readable only by its owner, and enables it. Line numbers are kept."""
    path = relay.folder / "plugins" / f"{name}.lua"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(PRELUDE + source)
    path.chmod(0o600)
    relay.configure({"plugins": {name: {"enabled": True, **options}}})
    return relay


def notes(relay, name=None):
    found = [json.loads(line["message"]) for line in relay.events("PLUGIN")]
    return [note[1:] for note in found if note[0] == name] if name else found


def wait_for_note(relay, name, count=1):
    relay.wait_for(lambda: len(notes(relay, name)) >= count, f"{count} x the note {name}")
    return notes(relay, name)[count - 1]


def refusal(relay, *args, **options):
    """The reply that refuses a submission."""
    with pytest.raises(smtplib.SMTPException) as caught:
        relay.send(*args, **options)
    error = caught.value
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        code, text = next(iter(error.recipients.values()))
    else:
        code, text = error.smtp_code, error.smtp_error
    return f"{code} {text.decode()}"
