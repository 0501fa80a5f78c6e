"""A loopback server that takes the peers' exports, in a process whose time is not counted."""

import contextlib
import json
import multiprocessing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_INFO = {
    "version": "0.12.0",
    "batch_ingest_config": {
        "use_multipart_endpoint": True,
        "size_limit": 100,
        "size_limit_bytes": 20_000_000,
        "scale_up_nthreads_limit": 16,
        "scale_up_qsize_trigger": 1000,
        "scale_down_nempty_trigger": 4,
    },
}


def _serve(port, received):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self._reply(json.dumps(_INFO).encode())

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with received.get_lock():
                received.value += len(body)
            self._reply(b"" if "otel" in self.path else b"{}")

        def _reply(self, body):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    port.put(server.server_port)
    server.serve_forever()


@contextlib.contextmanager
def sink():
    """Gives the server's URL, and a counter of the bytes that it has received."""
    port, received = multiprocessing.Queue(), multiprocessing.Value("q", 0)
    process = multiprocessing.Process(target=_serve, args=(port, received), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{port.get(timeout=60)}", received
    finally:
        process.terminate()
