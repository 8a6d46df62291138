"""fakeredis on a loopback port, for the demo on a machine with no Redis program. It keeps nothing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def fake_server() -> Iterator[str]:
    """Serve on a thread, and give the URL."""
    from fakeredis import TcpFakeServer

    server = TcpFakeServer(("127.0.0.1", 0))
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"fakeredis://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()
