"""What a route needs for one request: the user, the current configuration, the query and the templates."""

import getpass
import secrets
from collections.abc import Collection, Iterable
from datetime import date
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from pydantic import BaseModel, Field
from sqlalchemy import Connection, exists, select

from portfolio.core.errors import InputError
from portfolio.reporting.formatter import Formatter
from portfolio.reporting.queries import coverage
from portfolio.reporting.setup_status import SetupStep, find_setup_step
from portfolio.reporting.templating import templates
from portfolio.storage.database.schema import building
from portfolio.storage.jobs.queue import EARLIEST_DAY, LATEST_DAY
from portfolio.storage.results.queries import get_latest_day
from portfolio.web import auth
from portfolio.web.app_state import AppState
from portfolio.web.middleware import is_loopback, parse_host_name

SESSION_COOKIE = "portfolio_session"
CSRF_COOKIE = "portfolio_form"

Day = Annotated[date, Field(ge=EARLIEST_DAY, le=LATEST_DAY)]


class RequestContext:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.app_state: AppState = request.app.state.shared
        self.workspace = self.app_state.workspace
        self.database = self.workspace.database
        self.formatter = self.app_state.get_formatter()
        self.config = self.formatter.config
        self.is_local = is_loopback(parse_host_name(request.headers.get("host", "")))
        self.csrf_token = request.cookies.get(CSRF_COOKIE) or secrets.token_urlsafe(24)
        self.user: auth.User | None = None
        self.is_signed_in = False

    def authenticate(self) -> None:
        """Set `user`. While there are no users, a local request is an editor named after the OS user."""
        scheme, _, bearer_token = self.request.headers.get("authorization", "").partition(" ")
        token = bearer_token if scheme.lower() == "bearer" else self.request.cookies.get(SESSION_COOKIE)
        with self.database.read() as connection:
            self.user = auth.get_user_by_token(connection, token) if token else None
            self.is_signed_in = self.user is not None
            may_skip_sign_in = self.is_local and not self.app_state.is_public
            if not self.user and may_skip_sign_in and not auth.has_users(connection):
                self.user = auth.User(getpass.getuser(), "editor")

    @property
    def can_edit(self) -> bool:
        return self.user is not None and self.user.role == "editor"

    @property
    def actor(self) -> str:
        assert self.user
        return self.user.name

    def parse_query[Model: BaseModel](self, model: type[Model]) -> Model:
        """Validate the query string as `model`. Empty fields, which forms submit, count as absent."""
        parameters = self.request.query_params
        values: dict[str, Any] = {name: value for name, value in parameters.items() if value}
        if "building" in values:
            values["building"] = list(filter(None, parameters.getlist("building")))
        query = model.model_validate(values)
        self.validate_buildings(getattr(query, "building", ()))
        return query

    def validate_buildings(self, names: Iterable[str]) -> None:
        """Raise InputError unless each name is a building in portfolio.toml or a retired one."""
        for name in names:
            try:
                self.config.get_building(name)
            except InputError as error:
                with self.database.read() as connection:
                    if not connection.scalar(select(exists().where(building.c.name == name))):
                        raise InputError(f"building: {error}") from None

    def find_setup_step(self, connection: Connection, buildings: Collection[str] = ()) -> SetupStep | None:
        """Return what to do next if no day of `buildings` (default: all) has been analysed."""
        if get_latest_day(connection, buildings):
            return None
        machines = coverage.list_equipment(self.config, buildings)
        return find_setup_step(connection, self.workspace.cubes, machines)

    def build_link(self, path: str | None = None, **changes: object) -> str:
        """Return a link to `path` (default: this page) with this query, `changes` applied, on page 1."""
        changes = {"page": None} | changes
        unchanged = [pair for pair in self.request.query_params.multi_items() if pair[0] not in changes]
        query = urlencode([(name, value) for name, value in (*unchanged, *changes.items()) if value])
        return f"{path or ''}?{query}" if query or not path else path

    def render(self, template: str, status: int = 200, **variables: object) -> HTMLResponse:
        html = templates.get_template(template).render(context=self, fmt=self.formatter, **variables)
        response = HTMLResponse(html, status)
        if CSRF_COOKIE not in self.request.cookies:
            self.set_cookie(response, CSRF_COOKIE, self.csrf_token)
        return response

    def set_cookie(self, response: Response, name: str, value: str, max_age: int | None = None) -> None:
        is_behind_tls = (self.formatter.web_config.url or "").startswith("https:") and not self.is_local
        secure = is_behind_tls or self.request.url.scheme == "https"
        response.set_cookie(name, value, max_age, httponly=True, samesite="lax", secure=secure)

    def create_export_formatter(self) -> Formatter:
        """Return a formatter whose links are absolute, for use outside the app."""
        return Formatter(self.config, self.formatter.web_config.url or str(self.request.base_url).rstrip("/"))

    def redirect(self, *path: str, fragment: str = "") -> RedirectResponse:
        return RedirectResponse(f"{self.formatter.build_url(*path)}{'#' if fragment else ''}{fragment}", 303)
