"""The `portfolio user` commands."""

import sys
from typing import Annotated

import typer

from portfolio_workers.cli import output
from portfolio_workers.cli.common import app, open_portfolio, print_to_stderr
lazy from portfolio.web import auth

user_app = typer.Typer(help="Manage who may sign in to the web app.", no_args_is_help=True)
app.add_typer(user_app, name="user")


@user_app.command("add")
def add_user(
    context: typer.Context,
    name: str,
    viewer: Annotated[bool, typer.Option("--viewer", help="Give read-only access.")] = False,
) -> None:
    """Add a user, or reset a user's password and role. The password is prompted for, or read from stdin."""
    database = open_portfolio(context).database
    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    with database.write() as connection:
        auth.add_user(connection, name, "viewer" if viewer else "editor", password)
    print_to_stderr(f"{name} may now sign in, as {'a viewer' if viewer else 'an editor'}")


@user_app.command("remove")
def remove_user(
    context: typer.Context,
    name: str,
    disable_sign_in: Annotated[
        bool, typer.Option("--disable-sign-in", help="Allow removing the last user, which turns sign-in off.")
    ] = False,
) -> None:
    """Remove a user, with their sessions and API token. Their entries in the faults' logs are kept."""
    with open_portfolio(context).database.write() as connection:
        auth.remove_user(connection, name, disable_sign_in)
        if not auth.has_users(connection):
            print_to_stderr("No users remain. Sign-in is off, and the web app accepts only this host.")


@user_app.command("list")
def list_users(context: typer.Context, style: output.FormatOption = output.OutputFormat.table) -> None:
    """List the users and their roles."""
    with open_portfolio(context).database.read() as connection:
        output.print_listing(
            ("name", "role"), [(user.name, user.role) for user in auth.list_users(connection)], style
        )


@user_app.command("token")
def issue_token(context: typer.Context, name: str) -> None:
    """Print a new API token with the user's role. The user's previous token stops working."""
    with open_portfolio(context).database.write() as connection:
        token = auth.issue_token(connection, name, lifetime=None)
    typer.echo(token)
