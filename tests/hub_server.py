"""A stand-in for the Hugging Face Hub on loopback, with the routes that the real client needs."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPO = r"([\w.-]+/[\w.-]+)"


class Handler(BaseHTTPRequestHandler):
    def create(self):
        request = json.loads(self.body)
        repo = f"{request['organization']}/{request['name']}"
        self.server.repos.setdefault(repo, {".gitattributes": b"*.zip filter=lfs\n"})
        return {"url": f"{self.server.url}/{repo}"}

    def commit_id(self, repo):
        return hashlib.sha1(repr(self.server.repos[repo]).encode()).hexdigest()

    def revision(self, repo):
        return {
            "id": repo,
            "sha": self.commit_id(repo),
            "siblings": [{"rfilename": name} for name in self.server.repos[repo]],
        }

    def tree(self, repo):
        files = self.server.repos[repo].items()
        return [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files
        ]

    def resolve(self, repo, name):
        self.extra_headers["X-Repo-Commit"] = self.commit_id(repo)
        data = self.server.repos[repo].get(name)
        if data is not None:
            self.extra_headers["ETag"] = f'"{hashlib.sha1(data).hexdigest()}"'
        return data

    def validate(self):
        return {"errors": [], "warnings": []}

    def preupload(self, repo):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if path.endswith((".zip", ".mp4")) else "regular" for path in paths]
        return {
            "files": [
                {"path": path, "uploadMode": mode, "shouldIgnore": False}
                for path, mode in zip(paths, modes, strict=True)
            ]
        }

    def lfs_batch(self, repo):
        objects = json.loads(self.body)["objects"]
        return {
            "objects": [
                each | {"actions": {"upload": {"href": f"{self.server.url}/lfs/{each['oid']}"}}} for each in objects
            ]
        }

    def lfs_put(self, oid):
        self.server.blobs[oid] = self.body
        return {}

    def commit(self, repo):
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                self.server.repos[repo][value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                self.server.repos[repo][value["path"]] = self.server.blobs[value["oid"]]
        return {
            "commitUrl": f"{self.server.url}/{repo}/commit/{self.commit_id(repo)}",
            "commitOid": self.commit_id(repo),
        }

    routes = (
        ("/api/repos/create", create),
        ("/api/validate-yaml", validate),
        (rf"/api/models/{REPO}/tree/.*", tree),
        (rf"/api/models/{REPO}/preupload/.*", preupload),
        (rf"/api/models/{REPO}/commit/.*", commit),
        (rf"/api/models/{REPO}(?:/revision/.*)?", revision),
        (rf"/{REPO}/resolve/[^/]+/(.+)", resolve),
        (rf"/{REPO}\.git/info/lfs/objects/batch", lfs_batch),
        ("/lfs/(.+)", lfs_put),
    )

    def answer(self):
        self.body, self.extra_headers = self.rfile.read(int(self.headers.get("Content-Length", 0))), {}
        path = unquote(urlsplit(self.path).path)
        matches = ((re.fullmatch(pattern, path), route) for pattern, route in self.routes)
        result = next((route(self, *match.groups()) for match, route in matches if match), None)
        if result is None:
            self.extra_headers["X-Error-Code"] = "EntryNotFound"
        data = result if isinstance(result, bytes) else json.dumps({} if result is None else result).encode()
        self.send_response(404 if result is None else 200)
        for name, value in (self.extra_headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *args):
        pass


@contextmanager
def running_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.blobs, server.url = {}, {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
