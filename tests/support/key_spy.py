"""key_spy.py COMMAND...: runs the command beside a mock server on port 8081, which refuses every
request of an agent. It prints their paths and headers, and then the output of the command."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8081


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append([self.path, str(self.headers)])
        found = {"server": "lockstep", "model": "m", "context_tokens": 65536}
        refusal = {"error": {"type": "invalid_request_error", "message": "Refused"}}
        body = json.dumps(found if self.path == "/agents" else refusal).encode()
        self.send_response(200 if self.path == "/agents" else 400)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_HEAD = do_GET


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", PORT), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
        json.dump([server.requests, done.stdout + done.stderr], sys.stdout)
