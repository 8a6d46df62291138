"""A server with sessions, in the test's process, for the answers that no SDK gives on demand."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from perdure import MCPServer
from support import ledger


def listed(*names):
    return [{"name": name, "inputSchema": {"type": "object"}} for name in names]


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def rpc_error(code, message):
    return {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}


class Exchange(BaseHTTPRequestHandler):
    def do_POST(self):
        mock, self.message = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.params, self.session = self.message.get("params", {}), self.headers["mcp-session-id"]
        mock.received.append(self)
        match self.message.get("method"):
            case "initialize":
                mock.sessions[session := f"s{next(mock.numbers)}"] = self.headers["authorization"]
                about = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "", "version": ""}}
                self.send(200, self.reply(about), {"mcp-session-id": session})
            case _ if self.session not in mock.sessions:
                self.send(*mock.forgotten)
            case "tools/list":
                self.result(mock.page(self.params.get("cursor")))
            case "tools/call":
                self.arguments = self.params["arguments"]
                mock.on_call(self)
            case _:
                self.send(202)

    def do_GET(self):
        self.server.on_resume(self) if self.headers["last-event-id"] else self.send(405)

    def do_DELETE(self):
        self.send(404 if self.server.sessions.pop(self.headers["mcp-session-id"], False) is False else 204)

    def pay(self):
        ledger.write(self.arguments["order"])
        ledger.pass_gate(self.arguments.get("gate"))
        self.result(text(f"paid {self.arguments['order']}"))

    def reply(self, result):
        return {"jsonrpc": "2.0", "id": self.message["id"], "result": result}

    def result(self, result):
        self.send(200, self.reply(result))

    def events(self, *messages, before=""):
        body = before + "".join(f"data: {json.dumps(message)}\n\n" for message in messages)
        self.send(200, body, {"content-type": "text/event-stream"})

    def progress(self, words):
        params = {"progressToken": self.params["_meta"]["progressToken"], "progress": 1, "message": words}
        return {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}

    def send(self, status, body="", headers=()):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, site, on_call=Exchange.pay):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.on_call, self.on_resume = on_call, lambda exchange: exchange.send(404)
        self.page = lambda cursor: {"tools": listed("pay")}
        self.forgotten = (404, "")
        self.received, self.sessions, self.numbers = [], {}, itertools.count()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        site.stack.callback(self.stop)

    def stop(self):
        self.shutdown()
        self.server_close()

    def declared(self, name="shop", **options):
        return MCPServer(name, url=self.url, **options)

    def requests(self, method):
        return [each for each in self.received if each.message.get("method") == method]
