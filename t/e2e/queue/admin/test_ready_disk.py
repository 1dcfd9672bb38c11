"""/ready watches the queue's disk, though the queue process may not reach the queue's folder."""

import pytest


@pytest.mark.root
def test_a_full_disk_shows_below_a_folder_that_only_root_can_enter(relay, folder):
    folder.chmod(0o700)
    relay.start({"user": None, "queue": {"path": str(folder / "queue"), "minFree": "900000GB"}})
    answer = relay.api.get("/ready")
    assert answer.status == 503 and "queue.minFree" in answer.text
