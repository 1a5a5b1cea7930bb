"""Assembles the web app from its routes, middleware and error handlers."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware

from portfolio.core.errors import InputError
from portfolio.reporting.config import get_digest_configs, get_web_config
from portfolio.storage.workspace import Workspace
from portfolio.web import auth
from portfolio.web.app_state import AppState
from portfolio.web.errors import HANDLED_ERRORS, handle_error
from portfolio.web.middleware import SecurityMiddleware, is_loopback, parse_host_name
from portfolio.web.routes import api, assets, equipment, faults, fleet, jobs, sign_in


def create_app(workspace: Workspace, host: str = "127.0.0.1") -> FastAPI:
    """Create the app that will listen on `host`. Any address but loopback requires at least one user."""
    is_public = not is_loopback(host)
    get_digest_configs(workspace.config)  # report a configuration error now, not at night
    with workspace.database.read() as connection:
        if is_public and not auth.has_users(connection):
            raise InputError(
                f"refusing to listen on {host!r} with no sign-in; add a user with `portfolio user add NAME`"
            )
    # FastAPI's own documentation pages load their scripts from another host, so they are disabled.
    app = FastAPI(title="Portfolio FDD", version=version("portfolio-fdd"), openapi_url=None)
    app.state.shared = AppState(workspace, is_public)
    for module in (fleet, equipment, faults, jobs, sign_in, assets):
        app.include_router(module.router, include_in_schema=False)
    app.include_router(api.router)
    for error_type in HANDLED_ERRORS:
        app.add_exception_handler(error_type, handle_error)
    url = get_web_config(workspace.config).url
    allowed_hosts = [parse_host_name(url.partition("://")[2])] if url else []
    app.add_middleware(GZipMiddleware, compresslevel=3)
    app.add_middleware(SecurityMiddleware, allowed_hosts=None if is_public else allowed_hosts)
    return app
