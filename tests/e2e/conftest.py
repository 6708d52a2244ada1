import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.e2e.machine import Machine


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine


@pytest.fixture
def bodies(machine):
    """What the machine's processes export. Each sends the last of it as it exits."""
    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            if self.path == "/v1/traces":
                bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        machine.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        yield bodies
        server.shutdown()
