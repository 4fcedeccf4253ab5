"""Who may talk to the console: only a client on this machine, from the console's own page or from none."""

import re
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler

# Any port, since an SSH tunnel may use another. Another name could be a DNS rebinding.
_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "media-src 'self'; connect-src 'self'; frame-src 'self'; frame-ancestors 'self'; base-uri 'none'; "
    "form-action 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,  # Plotly writes style elements.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Refusal(Exception):
    """It is answered with `status`, and `{"error": message}`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Guard:
    """The token is no cookie, because a browser gives those to every server on this machine."""

    def __init__(self, token: str) -> None:
        self._token = token

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._admit(request)
            return await handler(request)
        except Refusal as refusal:
            return web.json_response({"error": str(refusal)}, status=refusal.status)

    async def add_headers(self, _: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    def _admit(self, request: web.Request) -> None:
        host = request.headers.get("Host", "")
        if not _HOST.fullmatch(host):
            raise Refusal(403, "The console answers only at 127.0.0.1 and localhost.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise Refusal(403, "The console takes no requests from other pages.")
        resource = request.match_info.route.resource
        if resource is not None and resource.name in ("page", "asset", "report"):
            return  # The first two hold no data, and a report's address has a key of its own.
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if resource is not None and resource.name == "live":  # A browser's socket takes no headers.
            given = request.query.get("token", given)
        if not is_secret(given, self._token):
            raise Refusal(401, "The token is missing or wrong. It is in the link that the console printed.")


def is_secret(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)
