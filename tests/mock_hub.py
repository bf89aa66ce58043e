"A Hugging Face hub on the loopback address, which serves folders and notes each request."

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}  # the commit and its files, by repository and by branch or commit
        self.requests = []
        self.refused = set()  # names of files

    def publish(self, name, folder, commit=None):
        "Make the files of `folder` the main branch of the repository `name`."
        files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
        commit = commit or hashlib.sha1(b"".join(files.values())).hexdigest()
        self.revisions[name, "main"] = self.revisions[name, commit] = commit, files

    def downloads(self):
        return {path.split("/", 5)[-1] for method, path in self.requests if method == "GET" and "/resolve/" in path}


def _entry(file, content):
    return {"type": "file", "path": file, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def answer(self):
        path = unquote(urlsplit(self.path).path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, path))
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?", path)
        name, kind, revision, file = match.groups() if match else [None] * 4
        if (name, revision or "main") not in self.server.revisions:
            return self.reply(404, headers={"X-Error-Code": "RepoNotFound"})
        commit, files = self.server.revisions[name, revision or "main"]
        if kind == "resolve":
            return self.send_file(commit, file, files.get(file))
        siblings = [{"rfilename": file, "size": len(content)} for file, content in files.items()]
        facts = {"id": name, "sha": commit, "siblings": siblings}
        entries = [_entry(file, content) for file, content in files.items()]
        self.reply(200, json.dumps(entries if kind in ("tree", "paths-info") else facts).encode())

    def send_file(self, commit, file, content):
        if content is None:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if file in self.server.refused:
            return self.reply(403)
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_entry(file, content)["oid"]}"'}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.reply(206, content[int(wanted[1]) : int(wanted[2]) + 1], headers)
        self.reply(200, content, headers)

    do_GET = do_HEAD = do_POST = answer
