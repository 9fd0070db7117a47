"""A relay in front of an emulator, at which a test can step in before a request goes through."""

import gzip
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Gate(ThreadingHTTPServer):
    def __init__(self, emulators_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.emulators_port = emulators_port
        self.requests = []  # the text of each: its method, its path and its body
        self.alter = lambda status, answer: (status, answer)  # on the way back
        self.closed = threading.Event()
        self._steps, self._last_words = {}, None

    def before(self, words, step):
        """Once, for the next request with these words. It then goes through only if the step returns True."""
        self._steps[words] = step

    def fall_silent_at(self, words):
        """From the first request with these words on, none is answered."""
        self._last_words = words

    def lets_through(self, request):
        self.requests.append(request.text)
        if self._last_words is not None and self._last_words in request.text:
            self._last_words = ""
            self.closed.wait(120)
            return False
        for words in [*self._steps]:
            if words in request.text:
                return self._steps.pop(words)(request)
        return True

    def send(self, method, path, body, headers):
        with closing(HTTPConnection("127.0.0.1", self.emulators_port, timeout=120)) as emulator:
            emulator.request(method, path, body, headers)
            answer = emulator.getresponse()
            return answer.status, answer.getheaders(), answer.read()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        plain = gzip.decompress(body) if body and self.headers.get("Content-Encoding") == "gzip" else body
        text = f"{self.command} {self.path}\n{plain.decode(errors='replace')}"
        if not self.server.lets_through(SimpleNamespace(text=text, headers=self.headers)):
            return
        status, headers, answer = self.server.send(self.command, self.path, body, dict(self.headers))
        status, answer = self.server.alter(status, answer)
        headers = {name.lower(): value for name, value in headers} | {"content-length": len(answer)}
        with suppress(ConnectionError):  # the client may have given up
            self.send_response_only(status)
            for name, value in [*headers.items(), ("connection", "close")]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_DELETE = relay


@contextmanager
def gate_before(port):
    with Gate(port) as gate:
        threading.Thread(target=gate.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield gate
        finally:
            gate.closed.set()
            gate.shutdown()
