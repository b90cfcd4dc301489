"""ClickHouse's real engine, from chdb, behind as much of its HTTP interface as its clients use.

chdb has no port of its own. This runs in a Python that has it: clickhouse_port.py FOLDER ADDRESS
"""

import json
import struct
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from socketserver import ThreadingMixIn
from threading import Lock
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

FOLDER, (HOST, PORT) = Path(sys.argv[1]), sys.argv[2].split(":")
SESSION, TURN = Session(str(FOLDER / "data")), Lock()
BLOCK_INFO = b"\x01\x00\x02\xff\xff\xff\xff\x00"
# chdb writes the Native format only at revision 0, which Go's client does not ask for.
REVISION = 54460


def text(value):
    data, length = value.encode(), bytearray()
    size = len(data)
    while size > 0x7F:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*length, size]) + data


def native(query):
    """One block, of the few strings and numbers that the exporter asks for."""
    if not (answer := SESSION.query(query, "JSONCompact").bytes()):
        return b""
    reply = json.loads(answer)
    block = BLOCK_INFO + bytes([len(reply["meta"]), len(reply["data"])])
    for place, column in enumerate(reply["meta"]):
        is_number, values = column["type"] == "UInt32", [row[place] for row in reply["data"]]
        block += text(column["name"]) + text("UInt32" if is_number else "String") + b"\x00"
        block += b"".join(struct.pack("<I", REVISION) if is_number else text(one) for one in values)
    return block


def answer_to_a_writer(query, body):
    if "FORMAT Native" not in query:
        return native(query or body.decode())
    (FOLDER / "block").write_bytes(body)
    infile = f"FROM INFILE '{FOLDER / 'block'}' FORMAT Native"
    SESSION.query(query.replace("FORMAT Native", infile))
    return b""


def answer_to_a_reader(fields):
    given = {key[len("param_") :]: one for key, one in fields.items() if key.startswith("param_")}
    assert fields["query"].startswith(("SELECT", "WITH")), "Cannot execute query in readonly mode"
    return SESSION.query(fields["query"], "JSON", params=given).bytes()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_one_request(self):
        """With no limit on an address's length, where Python's is below ClickHouse's."""
        self.raw_requestline = self.rfile.readline()
        self.close_connection = not self.raw_requestline
        if self.raw_requestline and self.parse_request():
            with TURN:
                status, body = self._answer()
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    def _answer(self):
        url = urlsplit(self.path)
        fields = dict(parse_qsl(url.query))
        if url.path != "/":
            return 404, f"There is no handle {url.path}".encode()
        try:
            if self.command == "GET":
                return 200, answer_to_a_reader(fields)
            return 200, answer_to_a_writer(fields.get("query", ""), self._body())
        except Exception as error:
            return 500, str(error).encode()

    def _body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass


class Server(ThreadingMixIn, HTTPServer):
    daemon_threads = True


with Server((HOST, int(PORT)), Handler) as server:
    print("Ready for connections", flush=True)
    server.serve_forever()
