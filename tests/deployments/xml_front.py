"""Gives fake-gcs-server the calls of Google's XML API that it lacks. Run it with its own port and the emulator's.

deltalake uploads through that API. Each such upload is sent on through the JSON API, with its precondition,
so it is still the emulator that stores the objects and decides which of two commits wins.
"""

import json
import re
import sys
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

_OF_THE_JSON_API = ("/storage/", "/upload/", "/download/", "/batch/")


class Front(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        method, path, url = self.command, self.path, urlsplit(self.path)
        is_xml_upload = method == "PUT" and not path.startswith(_OF_THE_JSON_API) and not url.query
        if is_xml_upload:
            method, path = "POST", self.as_json_upload()
        headers = {name: value for name, value in self.headers.items() if name.lower() != "transfer-encoding"}
        with closing(HTTPConnection("127.0.0.1", int(sys.argv[2]))) as emulator:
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

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = relay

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


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Front).serve_forever()
