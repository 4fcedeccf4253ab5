"""The real client of the Hugging Face Hub, against a stand-in on loopback."""

import base64
import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from tests.commands import COMMAND
from tests.robot.data.recordings import check_dataset, write_dataset

SHA = "a" * 40


class Hub(BaseHTTPRequestHandler):
    """One repository, whose files all travel within the commit."""

    def answer(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command == "POST":
            reply = self.change(path, body)
        elif "/resolve/" in path:
            reply = hub.files[path.split("/", 6)[6]]
        elif path.endswith("/refs"):
            reply = {"branches": [], "converts": [], "tags": []}
        elif "/tree/" in path:
            reply = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in hub.files.items()
            ]
        else:
            siblings = [{"rfilename": name} for name in hub.files]
            reply = {"id": "lab/cups", "sha": SHA, "private": hub.private, "siblings": siblings}
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", hashlib.sha1(data).hexdigest())
        self.send_header("X-Repo-Commit", SHA)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    def change(self, path, body):
        hub, url = self.server, f"http://127.0.0.1:{self.server.server_port}/datasets/lab/cups"
        if path.endswith("/create") and hub.private is None:
            hub.private = b'"private"' in body and b"false" not in body
        elif "/preupload/" in path:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            return {"files": [{"path": file["path"], **plain} for file in json.loads(body)["files"]]}
        elif "/commit/" in path:
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            hub.files |= {file["path"]: base64.b64decode(file["content"]) for file in files}
        elif "/tag/" in path:
            hub.tags.append(json.loads(body)["tag"])
        return {"url": url, "commitUrl": f"{url}/commit/{SHA}", "commitOid": SHA}

    do_GET = do_HEAD = do_POST = answer


@pytest.mark.slow
def test_a_pushed_dataset_is_private_and_is_read_by_its_id(tmp_path):
    def dataset(*words, status=0):
        line = [*COMMAND, "dataset", *words]
        done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stdout + done.stderr
        return " ".join((done.stdout + done.stderr).split())

    root = write_dataset(tmp_path / "mine", range(2))
    (root / "notes.txt").write_text("not for others")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.files, hub.tags, hub.private = {}, [], None
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hf")}
        env |= {"HF_TOKEN": "stand-in", "HF_HUB_DISABLE_XET": "1", "no_proxy": "127.0.0.1"}
        try:
            dataset("push", "mine", "lab/cups")
            assert (hub.private, hub.tags, "notes.txt" in hub.files) == (True, ["v3.0"], False)
            dataset("filter", "lab/cups", "out=copy")
            assert check_dataset(tmp_path / "copy") == 2
            hub.private = False
            assert "exists and is public" in dataset("push", "mine", "lab/cups", "overwrite=true", status=2)
        finally:
            hub.shutdown()
