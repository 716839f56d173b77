"""A stand-in for a CI service. It answers 503 until Enter is pressed, and 200 from then on."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

green = threading.Event()


class Status(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, body = (200, b"green\n") if green.is_set() else (503, b"running\n")
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8642
    server = ThreadingHTTPServer(("127.0.0.1", port), Status)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}/status", flush=True)
    input("CI is running. Press Enter to turn it green. ")
    green.set()
    input("CI is green. Press Enter to stop. ")


if __name__ == "__main__":
    main()
