"""Enforce the token, the origin, the body size and the upload timeout."""

import asyncio
import hmac
from functools import lru_cache, partial

from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from viewfold.core.results import Answer
from viewfold.server.access import Limits, is_loopback

_PUBLIC_PATHS = ("/", "/health", "/openapi.json")  # They reveal nothing about the model.
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}


class AccessMiddleware:
    def __init__(self, app: ASGIApp, token: str | None, limits: Limits) -> None:
        self._token = token and token.encode()
        self._limits = limits
        self._max_bytes = int(limits.megabytes * 1e6)
        # FastAPI's `max_body_size` installs this limiter outermost, where it replaces the JSON response to an excessive
        # Content-Length with plain text. Here it runs after that check, and limits chunked bodies.
        self._app = RequestBodyLimitMiddleware(app, self._max_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        rejection = self._check_headers(scope["path"], dict(scope["headers"]))
        await (rejection or self._app)(scope, partial(self._receive_with_timeout, receive), send)

    async def _receive_with_timeout(self, receive: Receive) -> Message:
        """Uvicorn has no timeout for a body, so a stalled upload would stay in memory."""
        try:
            async with asyncio.timeout(self._limits.timeout_s):
                return await receive()
        except TimeoutError as error:
            raise HTTPException(408, f"the upload stalled for {self._limits.timeout_s:g} s; send it again.") from error

    def _check_headers(self, path: str, headers: dict[bytes, bytes]) -> JSONResponse | None:
        """Return the error response, or None if the request may proceed."""
        host = headers.get(b"host", b"")
        if self._token:
            scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
            is_authorised = scheme.lower() == b"bearer" and hmac.compare_digest(credentials, self._token)
            if not is_authorised and path not in _PUBLIC_PATHS:
                return create_error_response(401, 'the token is missing or wrong; send "Authorization: Bearer TOKEN".')
        # These checks stop DNS rebinding and cross-site requests from a browser on this machine.
        elif not _is_loopback_header(host) or headers.get(b"origin", host).removeprefix(b"http://") != host:
            return create_error_response(403, "Host or Origin is another site's; use 127.0.0.1, or serve with a token.")
        content_length = headers.get(b"content-length", b"")
        if content_length.isdigit() and float(content_length) > self._max_bytes:
            return create_error_response(413, self._limits.body_size_error)
        return None


def create_error_response(status_code: int, message: str) -> JSONResponse:
    """The body is an `error` answer, as on the command line."""
    headers = _HEADERS_BY_STATUS.get(status_code)
    return JSONResponse(Answer(None, "error", error=message).as_dict(), status_code, headers)


@lru_cache(16)
def _is_loopback_header(host_header: bytes) -> bool:
    host = host_header.decode("latin-1").lower()
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])
