"""The two calls of Databricks' Secrets API that read a scope, on loopback. Databricks has no emulator."""

import base64
import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@contextmanager
def serving(scopes):
    """Yields the variables that point Databricks' client here, and keep it from looking for any other login."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            asked = dict(parse_qsl(url.query))
            secrets = scopes.get(asked.get("scope"))
            if secrets is None:
                self.answer(404, {"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "Scope does not exist!"})
            elif url.path == "/api/2.0/secrets/list":
                self.answer(200, {"secrets": [{"key": key} for key in secrets]})
            else:
                self.answer(200, {"key": asked["key"], "value": base64.b64encode(secrets[asked["key"]]).decode()})

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield {
                "DATABRICKS_HOST": f"http://127.0.0.1:{server.server_port}",
                "DATABRICKS_AUTH_TYPE": "pat",
                "DATABRICKS_TOKEN": "not-a-real-token",
                "DATABRICKS_CONFIG_FILE": os.devnull,
            }
        finally:
            server.shutdown()
