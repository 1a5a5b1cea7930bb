"""Signing in and out."""

import re

from fastapi import APIRouter
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel, Field

from portfolio.storage.results.follow_up import MAX_NAME_LENGTH, StorableText
from portfolio.web import auth
from portfolio.web.dependencies import CSRF_PROTECTED, Anonymous, FormFields
from portfolio.web.request_context import SESSION_COOKIE

router = APIRouter()


class SignInForm(BaseModel):
    name: StorableText = Field("", max_length=MAX_NAME_LENGTH)
    password: str = ""
    next: str = "/"

    @property
    def destination(self) -> str:
        """`next` if it is a path of this app, else the home page."""
        return self.next if re.fullmatch(r"/(?![/\\])[!-~]*", self.next) else "/"


@router.get("/sign-in")
def show_sign_in_form(context: Anonymous, next: str = "/") -> Response:
    return context.render("sign_in.html", form=SignInForm(next=next), error="")


@router.post("/sign-in", dependencies=CSRF_PROTECTED)
def sign_in(context: Anonymous, fields: FormFields) -> Response:
    form = SignInForm.model_validate(dict(fields))
    name, limiter = form.name.strip(), context.app_state.login_limiter
    if not limiter.record_attempt(name):
        return context.render("sign_in.html", 429, form=form, error="Too many attempts. Wait five minutes.")
    with context.database.read() as connection:
        if not auth.verify_password(connection, name, form.password):
            return context.render("sign_in.html", 401, form=form, error="The name or the password is wrong.")
    limiter.reset(name)
    with context.database.write() as connection:
        token = auth.issue_token(connection, name, auth.SESSION_LIFETIME)
    response = RedirectResponse(form.destination, 303)
    context.set_cookie(response, SESSION_COOKIE, token, int(auth.SESSION_LIFETIME.total_seconds()))
    return response


@router.post("/sign-out", dependencies=CSRF_PROTECTED)
def sign_out(context: Anonymous) -> Response:
    with context.database.write() as connection:
        auth.revoke_token(connection, context.request.cookies.get(SESSION_COOKIE, ""))
    response = context.redirect("sign-in")
    response.delete_cookie(SESSION_COOKIE)
    return response
