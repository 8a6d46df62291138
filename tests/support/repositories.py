"""Git repositories on disk, and a loopback server for them that asks for a password."""

import base64
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], env=env, text=True).strip()


def commit(folder, files):
    """Makes the repository if need be. Returns the commit's id."""
    if not Path(folder).exists():
        git(".", "init", "-q", "-b", "main", folder)
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    git(folder, "add", "--force", ".")
    git(folder, "commit", "-q", "-m", "A change")
    return git(folder, "rev-parse", "HEAD")


@contextmanager
def http_server(answer, tls=None):
    """`answer` is given the request's handler and its body, and returns a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            status, headers, body = answer(self, self.rfile.read(int(self.headers["content-length"] or 0)))
            self.send_response(status)
            for header in {**headers, "content-length": len(body)}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.paths, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def git_server(root, token):
    def answer(request, body):
        if base64.b64decode((request.headers["authorization"] or "")[6:]).decode().partition(":")[2] != token:
            return 401, {"www-authenticate": "Basic"}, b""
        path, _, query = request.path.partition("?")
        env = {
            **{f"HTTP_{name.upper().replace('-', '_')}": value for name, value in request.headers.items()},
            "CONTENT_TYPE": request.headers["content-type"] or "",
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROJECT_ROOT": str(root),
            "PATH": os.environ["PATH"],
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REMOTE_USER": "someone",
            "REQUEST_METHOD": request.command,
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), headers, content

    return http_server(answer)
