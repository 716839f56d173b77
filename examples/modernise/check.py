"""Serves a request with the copy of wsgiref beside this file, and checks the response."""

import io
from pathlib import Path
from wsgiref import handlers, headers, simple_server, util, validate


def application(environ, start_response):
    fields = headers.Headers([("Content-Type", "text/plain")])
    fields.add_header("Content-Disposition", "attachment", filename="url.txt")
    start_response("200 OK", fields.items())
    return [util.request_uri(environ).encode()]


assert Path(simple_server.__file__).resolve().parents[1] == Path(__file__).resolve().parent

request = {"SCRIPT_NAME": "", "PATH_INFO": "/a b", "QUERY_STRING": "x=1"}
util.setup_testing_defaults(request)
response, errors = io.BytesIO(), io.StringIO()
handler = handlers.SimpleHandler(io.BytesIO(), response, errors, request)
handler.run(validate.validator(application))

head, _, body = response.getvalue().partition(b"\r\n\r\n")
assert not errors.getvalue(), errors.getvalue()
assert head.startswith(b"HTTP/1.0 200 OK\r\nDate: "), head
assert b'Content-Disposition: attachment; filename="url.txt"' in head, head
assert body == b"http://127.0.0.1/a%20b?x=1", body
print("wsgiref served a request correctly")
