"""A chat completions endpoint on loopback that misbehaves to order."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = object()


def completion(content, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    return 200, {"id": "c", "model": "m", "choices": [choice], "usage": usage}


def verdict(word, reason="because", **more):
    return completion(json.dumps({"reason": reason, "verdict": word, **more}))


def refusal(status, message, **details):
    return status, {"error": {"message": message, **details}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        reply = self.server.respond(request)
        if reply is HANG:
            self.server.closing.wait()
            self.close_connection = True
            return
        status, body = reply
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header(
            "Content-Type", "text/html" if isinstance(body, str) else "application/json"
        )
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After-Ms", "1")
        self.send_header("Connection", "close" if self.close_connection else "keep-alive")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def replies(self, *replies):
        """Give these in turn, and the last one from then on."""
        waiting = list(replies)
        self.respond = lambda request: waiting.pop(0) if len(waiting) > 1 else waiting[0]


@contextmanager
def chat_server():
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.closing = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.replies(verdict("pass"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
