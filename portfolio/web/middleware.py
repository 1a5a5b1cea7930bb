"""Checks on every request, and the security headers on every response."""

from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 64 * 1024
SAFE_METHODS = ("GET", "HEAD")
SECURITY_HEADERS = {
    # Plotly styles its drawings inline.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_host_name(address: str) -> str:
    """Return the host of "name:port", without IPv6 brackets; empty if `address` is malformed."""
    try:
        return urlsplit(f"//{address}").hostname or ""
    except ValueError:
        return ""


def is_cross_site(headers: Headers) -> bool:
    """Return whether a browser marks the request as cross-origin. Scripts send neither header."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


class SecurityMiddleware:
    """Refuses foreign host names, cross-site writes and large bodies.

    `allowed_hosts` are the accepted Host names besides loopback's; None accepts any. The check prevents DNS
    rebinding, by which another site could read a loopback server through the user's browser.
    """

    def __init__(self, app: ASGIApp, allowed_hosts: Collection[str] | None) -> None:
        self.app = app
        self.allowed_hosts = allowed_hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        error_response = self._validate_request(scope) if scope["type"] == "http" else None
        await (error_response or self.app)(scope, receive, send_with_headers)

    def _validate_request(self, scope: Scope) -> PlainTextResponse | None:
        """Return the error response for a request that must be refused."""
        headers = Headers(scope=scope)
        host = parse_host_name(headers.get("host", ""))
        if self.allowed_hosts is not None and not is_loopback(host) and host not in self.allowed_hosts:
            return PlainTextResponse("This server does not answer to that host name.", 400)
        if "\0" in scope["path"]:  # Postgres rejects a NUL character in a parameter
            return PlainTextResponse("There is no such page.", 404)
        if scope["method"] in SAFE_METHODS:
            return None
        if is_cross_site(headers):
            return PlainTextResponse("Another site cannot make changes here.", 403)
        if "transfer-encoding" in headers:
            return PlainTextResponse("A request must state its Content-Length.", 411)
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return PlainTextResponse(f"A request may hold at most {MAX_BODY_BYTES // 1024} KiB.", 413)
        return None
