"""An ssh ProxyCommand that makes a port on loopback seem far away.

python benchmarks/far.py PORT ROUND_TRIP_SECONDS
"""

import os
import queue
import socket
import sys
import threading
import time


def carry(source: int, sink: int, delay: float) -> None:
    """Reading never waits for writing, so it adds latency and does not limit the rate."""
    pieces = queue.SimpleQueue[tuple[float, bytes]]()

    def read() -> None:
        while piece := os.read(source, 1 << 20):
            pieces.put((time.monotonic() + delay, piece))
        pieces.put((0, b""))

    threading.Thread(target=read, daemon=True).start()
    with open(sink, "wb", closefd=False) as file:
        while (next_up := pieces.get())[1]:
            time.sleep(max(0, next_up[0] - time.monotonic()))
            file.write(next_up[1])
            file.flush()
    os._exit(0)


if __name__ == "__main__":
    server, each_way = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), float(sys.argv[2]) / 2
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=carry, args=(0, server.fileno(), each_way), daemon=True).start()
    carry(server.fileno(), 1, each_way)
