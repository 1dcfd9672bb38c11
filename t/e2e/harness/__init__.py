"""What end-to-end tests are made of: the real relay and the peers around it, all on loopback.

Nothing here needs pytest. conftest.py turns these classes into fixtures.
"""

from .certs import Authority, Certificate
from .client import Client, Reply
from .dns import DnsServer
from .log import Line
from .mongod import Mongod, find_mongod
from .ports import free_port
from .redis_server import RedisServer
from .relay import Relay, make_message
from .script import CLOSE, DEFAULT, RESET, Hold
from .settings import Settings, merge, to_toml
from .sink import Message, Session, Sink
from .stores import EmbeddedStore, MongoStore, Store
from .support import DEADLINE, make_folder, wait_for

__all__ = [
    "Authority", "CLOSE", "Certificate", "Client", "DEADLINE", "DEFAULT", "DnsServer",
    "EmbeddedStore", "Hold", "Line", "Message", "MongoStore", "Mongod", "RESET", "RedisServer",
    "Relay", "Reply", "Session", "Settings", "Sink", "Store", "find_mongod", "free_port",
    "make_folder", "make_message", "merge", "to_toml", "wait_for",
]
