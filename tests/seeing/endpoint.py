"""An HTTP server on loopback that keeps what is posted to it."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET_PATH = "T000/B000/s3cretT0ken"
HOSTILE = "<!channel> <http://example.invalid|*click*> &amp; \x1b[2J\u202e\nFORGED"


@dataclass
class Post:
    path: str
    headers: object
    body: dict


class Endpoint:
    """A context manager. While `answering` is clear, it takes each request and stays silent."""

    def __init__(self, status=200, reply=""):
        self.status, self.posts, self.answering = status, [], threading.Event()
        self.answering.set()
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["Content-Length"])), endpoint.status
                endpoint.posts.append(Post(self.path, self.headers, json.loads(body)))
                endpoint.answering.wait()
                with suppress(OSError):  # The caller has given up.
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(reply.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.address}/{SECRET_PATH}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def about(self, text):
        """Return the bodies that mention the text, in order and without repeated deliveries."""
        bodies = (json.dumps(post.body) for post in self.posts)
        return [json.loads(body) for body in dict.fromkeys(bodies) if text in body]
