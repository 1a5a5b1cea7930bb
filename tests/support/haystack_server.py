"""haystack-py's server on loopback, with SCRAM sign-in and a hook that injects failures."""

import asyncio
import threading
from contextlib import contextmanager

import uvicorn
from hs_py import HaystackOps, Ref, SimpleAuthenticator
from hs_py.fastapi_server import create_fastapi_app
from hs_py.storage.memory import InMemoryAdapter

from tests.support.servers import find_free_port, wait_until

USERNAME, PASSWORD = "reader", "correct-horse"


class HaystackServer(HaystackOps):
    """Like the stock server, it ignores the range of a `hisRead` unless `transform_history` applies it."""

    def __init__(self, entities, histories):
        """`histories` maps a point's id to its rows."""
        super().__init__(storage=(storage := InMemoryAdapter(entities)))
        for point_id, rows in histories.items():
            asyncio.run(storage.his_write(Ref(point_id), rows))
        self.transform_history = lambda request, reply: reply
        authenticator = SimpleAuthenticator({USERNAME: PASSWORD}, iterations=4096)
        self.app = create_fastapi_app(ops=self, authenticator=authenticator)
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}/api"

    async def his_read(self, grid):
        return self.transform_history(grid[0], await super().his_read(grid))

    @contextmanager
    def run(self, **uvicorn_options):
        config = uvicorn.Config(
            self.app, host="127.0.0.1", port=self.port, log_config=None, **uvicorn_options
        )
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, daemon=True)).start()
        wait_until(lambda: server.started, "the Haystack server")
        try:
            yield self
        finally:
            server.should_exit = True
            thread.join()
