"""A web service on localhost that judges texts, counts what it answers, and fails when it is told to."""

import json
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def anger(text):
    return round(0.1 + 0.7 * ("refund" in text) + len(text) / 1000, 6)


class Service(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.lock = f"http://127.0.0.1:{self.server_port}", threading.Lock()
        self.answered, self.requests, self.judge = Counter(), 0, anger
        self.fault = lambda number: None
        """For the request of this number: a status, "drop", "stall" or None."""

    def handle_error(self, request, address):
        """A client that timed out or was killed is no error here."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service, text = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with service.lock:
            service.requests += 1
            number = service.requests
        if (fault := service.fault(number)) in ("drop", "stall"):
            time.sleep(1.5 * (fault == "stall"))
            return
        if fault is None:
            with service.lock:
                service.answered[text] += 1
        body = json.dumps(service.judge(text)).encode()
        self.send_response(fault or 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with Service() as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        yield service
        service.shutdown()
