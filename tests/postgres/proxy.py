"""A loopback proxy in front of the test server, which cuts a connection at its first COMMIT."""

import socket
import threading
from contextlib import suppress


class CuttingProxy:
    """`passes_commit`: whether the server gets it. `leaves_open`: the server is not told of the cut."""

    def __init__(self, server_port, *, passes_commit, leaves_open=False, stays_down=False):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.has_cut = threading.Event()
        self.is_down = False
        self._server_port = server_port
        self._passes_commit, self._leaves_open, self._stays_down = passes_commit, leaves_open, stays_down
        self._sockets = [self._listener]
        self._held = None
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for each in self._sockets:
            _hang_up(each)
            each.close()

    def deliver_the_commit(self):
        server, commit = self._held
        server.sendall(commit)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_down:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if b"COMMIT\0" in data and not self.has_cut.is_set():
                    self._cut(source, target, data)
                    return
                target.sendall(data)
        _hang_up(target)

    def _cut(self, client, server, commit):
        self.is_down, self._held = self._stays_down, (server, commit)
        self.has_cut.set()
        _hang_up(client)
        if self._passes_commit:
            self.deliver_the_commit()
        elif not self._leaves_open:
            _hang_up(server)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
