"""Uploads that stop in the middle of their body."""

import socket
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest

from tests.server.service import TOKEN, run_service_command, run_service_thread
from viewfold import InputError
from viewfold.server import Limits


@contextmanager
def start_upload(url, content_type="image/png"):
    """Yield the response stream of an upload that the route has begun to read, and that never ends."""
    headers = ["POST /predict HTTP/1.1", "Host: 127.0.0.1", f"Authorization: Bearer {TOKEN}", "Expect: 100-continue"]
    headers += ["Content-Length: 1000", f"Content-Type: {content_type}"]
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), 60) as client, client.makefile("rb") as response:
        client.sendall("\r\n".join([*headers, "", "--"]).encode())
        assert response.readline().startswith(b"HTTP/1.1 100")
        yield response


@pytest.mark.parametrize("content_type", ["image/png", "multipart/form-data; boundary=part"])
def test_stalled_upload_is_answered_and_closed(lone_model, content_type):
    with (
        run_service_thread(lone_model, limits=Limits(timeout_s=0.05)) as url,
        start_upload(url, content_type) as stream,
    ):
        response = stream.read()  # Until the service closes the connection.
    assert b"HTTP/1.1 408" in response
    assert b"the upload stalled for 0.05 s" in response


def test_ctrl_c_with_a_stalled_upload_logs_no_traceback(lone_model, tmp_path):
    lone_model.save(tmp_path / "model")
    with ExitStack() as uploads:
        with run_service_command(tmp_path / "model") as url:
            stream = uploads.enter_context(start_upload(url))
        assert b"HTTP/1.1 408" not in stream.read()  # The shutdown ended it, and not the timeout.


@pytest.mark.parametrize("timeout_s", [0, float("nan")])
def test_invalid_timeout_is_rejected(timeout_s):
    with pytest.raises(InputError, match="timeout_s"):
        Limits(timeout_s=timeout_s)
