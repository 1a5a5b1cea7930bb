"""Turns exceptions into HTTP statuses and messages that name the field at fault."""

import logging
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse, Response
from pydantic import ValidationError
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from portfolio.core.errors import InputError
from portfolio.storage.store import StoreUnavailableError
from portfolio.web.request_context import RequestContext

FORM_ERRORS = (InputError, ValidationError)  # a route catches these to show its form again
HANDLED_ERRORS = (
    *FORM_ERRORS,
    HTTPException,
    RequestValidationError,
    OperationalError,
    StoreUnavailableError,
)
log = logging.getLogger(__name__)


def handle_error(request: Request, error: Exception) -> Response:
    status, message = describe_error(error)
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": message}, status, getattr(error, "headers", None))
    if status == 401:
        target = f"{quote(request.scope['path'])}?{request.url.query}" if request.method == "GET" else "/"
        return RedirectResponse(f"/sign-in?{urlencode({'next': target.rstrip('?')})}", 303)
    return RequestContext(request).render("error.html", status, code=status, message=message)


def describe_error(error: Exception) -> tuple[int, str]:
    """Return the HTTP status and the message for `error`."""
    if isinstance(error, HTTPException):
        return error.status_code, "There is no such page." if error.detail == "Not Found" else error.detail
    if isinstance(error, ValidationError | RequestValidationError):
        # An unknown field comes first, since a misspelt name also causes a "missing" error.
        detail = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        field = next((key for key in reversed(detail["loc"]) if isinstance(key, str)), "request")
        is_unknown = detail["type"] == "extra_forbidden"
        problem = "unknown field; /api/openapi.json lists the fields" if is_unknown else detail["msg"]
        return 422, f"{field}: {problem.removeprefix('Value error, ')}"
    if isinstance(error, OperationalError):
        log.error("%s", error.orig)
        return 503, "The database is not responding. Run `portfolio status` for details."
    if isinstance(error, StoreUnavailableError):
        log.error("%s", error)
        return 503, "The data store is not responding. Run `portfolio status` for details."
    return 400, str(error)
