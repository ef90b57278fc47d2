"""A Hugging Face hub on loopback, with one repository and faults on demand."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/repo"


def blob_name(path, content):
    if path.endswith((".gguf", ".safetensors")):
        return hashlib.sha256(content).hexdigest()
    return git_hash(content)


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", cut_at=None, **headers):
        self.send_response(status)
        for name, text in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(text))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):  # the client may have seen enough
                self.wfile.write(body[:cut_at])

    def do_GET(self):
        hub = self.server
        url = urlsplit(self.path)
        path = unquote(url.path)
        hub.requests.append((self.command, path, self.headers))
        if hub.statuses:
            self.reply(hub.statuses.pop(0), **hub.status_headers)
        elif path.startswith(f"/{hub.repo}/resolve/"):
            self.send_file(path.split("/", 5)[5])
        elif path.startswith(f"/api/models/{hub.repo}/tree/"):
            self.send_page(url.path, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif path.startswith(f"/api/models/{hub.repo}"):
            siblings = [{"rfilename": name} for name in hub.files]
            info = {"id": hub.repo, "sha": hub.commit, "siblings": siblings}
            self.reply(200, json.dumps(info).encode())
        else:
            self.reply(404)

    do_HEAD = do_GET

    def send_page(self, path, begin):
        hub = self.server
        end = begin + hub.page_size
        link = f'<{(hub.other or hub).url}{path}?cursor={end}>; rel="next"'
        headers = {"Link": link} if end < len(hub.entries) else {}
        self.reply(200, json.dumps(hub.entries[begin:end]).encode(), **headers)

    def send_file(self, name):
        hub = self.server
        if name not in hub.files:
            return self.reply(404)
        if hub.other is not None:
            return self.reply(302, Location=hub.other.url + self.path)
        content = hub.files[name]
        hub.gate.wait()
        headers = {"ETag": f'"{blob_name(name, content)}"', "X_Repo_Commit": hub.commit}
        cut_at = hub.cuts.pop(0) if hub.cuts else None
        if "Range" in self.headers and hub.honours_ranges:
            begin = int(self.headers["Range"].removeprefix("bytes=").split("-")[0])
            headers["Content_Range"] = f"bytes {begin}-{len(content) - 1}/{len(content)}"
            return self.reply(206, content[begin:], cut_at, **headers)
        return self.reply(200, content, cut_at, **headers)


class MockHub(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.repo = REPO
        self.requests = []
        self.statuses = []  # answers for the next requests
        self.status_headers = {}  # which those answers have
        self.cuts = []  # the next files break off after so many bytes
        self.honours_ranges = True
        self.page_size = 1000
        self.other = None  # another server, for files and later pages
        self.gate = threading.Event()  # files wait for it
        self.gate.set()
        self.publish({})
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def publish(self, files):
        """Makes `files`, a dict from paths to bytes, the latest revision."""
        self.files = dict(files)
        self.entries = [{"type": "directory", "path": "folder", "oid": "0" * 40, "size": 0}]
        for path, content in files.items():
            entry = {"type": "file", "path": path, "size": len(content), "oid": git_hash(content)}
            if blob_name(path, content) != entry["oid"]:
                pointer = {"oid": blob_name(path, content), "size": len(content)}
                entry["lfs"] = {**pointer, "pointerSize": 130}
            self.entries.append(entry)
        self.commit = git_hash(json.dumps(self.entries).encode())

    def downloads(self):
        """The path and the Range header of each request for a file's content."""
        return [
            (path.split("/", 5)[5], headers["Range"])
            for method, path, headers in self.requests
            if method == "GET" and "/resolve/" in path
        ]
