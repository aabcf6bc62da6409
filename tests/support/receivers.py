"""Real destinations for notices, on loopback: an HTTP receiver and an SMTP server."""

import asyncio
import email
import email.policy
import json
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.smtp import SMTP


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        receiver.attempts += 1
        if "hang" in self.path:
            receiver.released.wait()
        status = receiver.status
        if status == 200:
            receiver.bodies.append(body)
        self.send_response(status)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, *arguments):
        pass


class Receiver:
    """Answers with `status`, and keeps the JSON that it accepted. A path with "hang" in it waits for `released`."""

    def __init__(self, port):
        self.address = f"127.0.0.1:{port}"
        self.status, self.attempts, self.bodies = 200, 0, []
        self.released = threading.Event()


@contextmanager
def http_receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.receiver = Receiver(server.server_port)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.receiver
        finally:
            server.receiver.released.set()
            server.shutdown()
            thread.join()


class Mailbox:
    def __init__(self):
        self.messages = []

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@asynccontextmanager
async def smtp_server():
    mailbox, loop = Mailbox(), asyncio.get_running_loop()
    async with await loop.create_server(lambda: SMTP(mailbox, hostname="localhost"), "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        mailbox.url = f"mailto://127.0.0.1:{port}?from=watchbill@example.com&to=team@example.com"
        yield mailbox
