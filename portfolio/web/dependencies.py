"""FastAPI dependencies for authorization and forms."""

import hmac
from typing import Annotated

from fastapi import Depends, Form, HTTPException, Request
from starlette.datastructures import ImmutableMultiDict

from portfolio.web.request_context import CSRF_COOKIE, RequestContext

Anonymous = Annotated[RequestContext, Depends(RequestContext)]


def _require_viewer(context: Anonymous) -> RequestContext:
    context.authenticate()
    if context.user is None:
        raise HTTPException(401, "Sign in, or send an API token.", {"WWW-Authenticate": "Bearer"})
    return context


Viewer = Annotated[RequestContext, Depends(_require_viewer)]


def _require_editor(context: Viewer) -> RequestContext:
    if not context.can_edit:
        raise HTTPException(403, "Viewers cannot change anything.")
    return context


Editor = Annotated[RequestContext, Depends(_require_editor)]


def _verify_csrf_token(request: Request, form_token: Annotated[str, Form()] = "") -> None:
    """Require the form to repeat the cookie's token, which other origins cannot read."""
    expected = request.cookies.get(CSRF_COOKIE, "")
    if not expected or not hmac.compare_digest(form_token.encode(), expected.encode()):
        raise HTTPException(403, "This form has expired. Go back, reload the page, and send it again.")


CSRF_PROTECTED = [Depends(_verify_csrf_token)]
FormValues = ImmutableMultiDict[str, str]


async def _read_form_fields(request: Request) -> FormValues:
    """Return a form's non-empty text fields, without its CSRF token."""
    fields = (await request.form()).multi_items()
    return ImmutableMultiDict(
        [(name, value) for name, value in fields if value and isinstance(value, str) and name != "form_token"]
    )


FormFields = Annotated[FormValues, Depends(_read_form_fields)]
