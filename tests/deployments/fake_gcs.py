"""fake-gcs-server on loopback, behind a front that gives it the calls of Google's XML API that it lacks.

Sail and deltalake upload through that API. The front sends each such upload on through the JSON API, with its
precondition, so it is still the emulator that stores the objects and decides which of two commits wins.
"""

import json
import re
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import pyarrow.fs

from tests.deployments.processes import ROOT, free_port, listening, running, until

_PROGRAM = ROOT / "build/fake-gcs/fake-gcs-server"
_OF_THE_JSON_API = ("/storage/", "/upload/", "/download/", "/batch/")


@contextmanager
def serving(folder):
    """Has the buckets `lake` and `other`."""
    assert _PROGRAM.exists(), "fake-gcs-server is not installed. Run: make fake-gcs"
    with ThreadingHTTPServer(("127.0.0.1", 0), _Front) as front:
        front.emulator_port, server = free_port(), f"127.0.0.1:{front.server_port}"
        flags = {"scheme": "http", "host": "127.0.0.1", "port": front.emulator_port, "backend": "memory"}
        flags |= {"public-host": server, "external-url": f"http://{server}"}
        log = folder / "fake-gcs.log"
        with running(_PROGRAM, *(f"-{name}={value}" for name, value in flags.items()), log=log) as process:
            until(lambda: listening(front.emulator_port), process)
            threading.Thread(target=front.serve_forever, daemon=True).start()
            client = pyarrow.fs.GcsFileSystem(anonymous=True, scheme="http", endpoint_override=server, project_id="p")
            client.create_dir("lake")
            client.create_dir("other")
            no_login = {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}
            key = json.dumps(no_login | {"gcs_base_url": f"http://{server}"})
            try:
                yield SimpleNamespace(
                    client=client,
                    log=log,
                    root="gs://lake",
                    variables={"STORAGE_EMULATOR_HOST": server, "NO_GCE_CHECK": "true"},
                    for_deltalake={"service_account_key": key, "allow_http": "true"},
                )
            finally:
                front.shutdown()


class _Front(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        method, path, url = self.command, self.path, urlsplit(self.path)
        is_xml_upload = method == "PUT" and not path.startswith(_OF_THE_JSON_API) and not url.query
        if is_xml_upload:
            method, path = "POST", self.as_json_upload()
        headers = {name: value for name, value in self.headers.items() if name.lower() != "transfer-encoding"}
        with closing(HTTPConnection("127.0.0.1", self.server.emulator_port)) as emulator:
            emulator.request(method, path, self.read_body(), headers)
            response = emulator.getresponse()
            body, headers = response.read(), dict(response.getheaders())

        if is_xml_upload and response.status == 200:
            stored = json.loads(body)
            body, headers = b"", {"ETag": stored["etag"], "x-goog-generation": stored["generation"]}
        if start := dict(parse_qsl(url.query)).get("start-after"):
            body = _listed_after(start, body.decode()).encode()
        if method != "HEAD":
            headers["Content-Length"] = str(len(body))
        headers.pop("Transfer-Encoding", None)
        self.send_response_only(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = relay  # noqa: N815

    def as_json_upload(self):
        bucket, _, name = unquote(self.path).lstrip("/").partition("/")
        query = {"uploadType": "media", "name": name}
        if generation := self.headers["x-goog-if-generation-match"]:
            query["ifGenerationMatch"] = generation
        return f"/upload/storage/v1/b/{bucket}/o?{urlencode(query)}"

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body


def _listed_after(start, listing):
    def if_later(entry):
        return entry[0] if entry[1] > start else ""

    return re.sub(r"<Contents><Key>(.*?)</Key>.*?</Contents>", if_later, listing)
