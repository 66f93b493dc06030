"""A model as an HTTP service, for robots and programs in other languages. It needs the `serve` extra."""

import asyncio
import logging
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from viewfold.core.errors import InputError, require_extra
from viewfold.pipeline.model import Model
from viewfold.server.access import Limits, is_loopback

if TYPE_CHECKING:
    from fastapi import FastAPI

__all__ = ["Limits", "create_app", "serve"]


def create_app(model: Model, *, token: str | None = None, limits: Limits | None = None) -> FastAPI:
    """Return an app for your own ASGI server. Without `token`, it accepts only requests addressed to loopback."""
    with require_extra("serve", "serving"):
        import uvicorn  # noqa: F401

        from viewfold.server.routes import build_app
    if model.extractor is None and model.flat_parts is None:
        raise InputError("the model was fitted to descriptors, but the service takes images; fit a model to images.")
    if token is not None and not re.fullmatch("[!-~]{16,}", token):
        raise InputError(f"token has length {len(token)}; expected at least 16 ASCII characters without spaces.")
    return build_app(model, token, limits or Limits())


def serve(
    model: Model,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    token: str | None = None,
    limits: Limits | None = None,
    on_ready: Callable[[str], None] = lambda url: None,
) -> None:
    """Serve until interrupted. `on_ready` is called with the URL once the socket is listening."""
    if token is None and not is_loopback(host):
        raise InputError(f"host {host!r} is not a loopback address; set a secret in VIEWFOLD_TOKEN, or use 127.0.0.1.")
    app = create_app(model, token=token, limits=limits)
    import uvicorn
    from threadpoolctl import threadpool_limits

    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}, port {port} ({error}); choose another address or port.") from error
    # Accepted sockets inherit this. Without it, each response's body is sent 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(app, log_level="warning", ws="none", proxy_headers=False, timeout_graceful_shutdown=5)
    logging.getLogger("uvicorn.error").addFilter(_is_not_cancellation)
    # The matrices are small, and idle BLAS threads would spin on the cores that requests need.
    with listener, threadpool_limits(1, "blas"), suppress(KeyboardInterrupt):
        on_ready(f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    """At shutdown, Uvicorn logs how many requests it cancels, and then a traceback for each."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
