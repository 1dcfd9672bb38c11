"""The WildDuck plugin against the real WildDuck, which WILDDUCK names the folder of."""

import contextlib
import os
import shutil
import signal
import subprocess

import pymongo
from bson import ObjectId

from harness import DEADLINE, free_port, wait_for
from harness.settings import to_toml
from harness.support import listening
from wildduck_support import TOKEN, tell_the_story


class WildDuck:
    """Only its API is on."""

    def __init__(self, folder, mongod, redis):
        self.port, self._database = free_port(), mongod.uri("wildduck")
        off = {"enabled": False}
        config, log = folder / "wildduck.toml", folder / "wildduck.log"
        config.write_text(to_toml({
            "dbs": {"mongo": self._database, "redis": {"host": "127.0.0.1", "port": redis.port,
                                                       "db": 0}},
            "api": {"host": "127.0.0.1", "port": self.port, "accessToken": TOKEN},
            "imap": off, "pop3": off, "lmtp": off, "tasks": off, "webhooks": off}))
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [shutil.which(os.environ.get("NODE", "node")), "server.js", f"--config={config}"],
                cwd=os.environ["WILDDUCK"], stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                start_new_session=True)
        self._log = log

    def wait_until_ready(self):
        def ready():
            assert self._process.poll() is None, self._log.read_text()[-3000:]
            return listening(self.port)

        wait_for(ready, "WildDuck to start", 6 * DEADLINE)

    def require_second_factor(self, user):
        """Through the API, this takes an authenticator."""
        with pymongo.MongoClient(self._database) as client:
            client.wildduck.users.update_one({"_id": ObjectId(user)},
                                             {"$set": {"enabled2fa": ["totp"]}})

    def close(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait(DEADLINE)


def test_the_story(relay, sink, redis, make_mongod, folder):
    with contextlib.closing(WildDuck(folder, make_mongod(), redis)) as server:
        server.wait_until_ready()
        tell_the_story(relay, sink, redis, server)
