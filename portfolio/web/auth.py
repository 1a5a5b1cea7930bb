"""Users and their credentials. Passwords are stored as scrypt hashes, and tokens as SHA-256 digests."""

import hashlib
import hmac
import secrets
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter
from sqlalchemy import Connection, exists, or_, select

from portfolio.core.errors import InputError
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.database.engine import acquire_advisory_lock, upsert_rows
from portfolio.storage.database.follow_up_schema import account, credential
from portfolio.storage.results.follow_up import MAX_NAME_LENGTH

Role = Literal["viewer", "editor"]
MIN_PASSWORD_LENGTH = 10
SESSION_LIFETIME = timedelta(days=14)
LOGIN_RATE_LIMIT = RateLimitItemPerMinute(10, multiples=5)  # 10 attempts in 5 minutes
_HASH_SEMAPHORE = threading.Semaphore(2)  # each hash takes 32 MiB


@dataclass(frozen=True)
class User:
    name: str
    role: Role


def _hash_password(password: str, salt: str) -> str:
    with _HASH_SEMAPHORE:
        key = hashlib.scrypt(password.encode(), salt=salt.encode(), n=2**15, r=8, p=3, maxmem=2**26)
    return f"scrypt1${salt}${key.hex()}"


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def add_user(connection: Connection, name: str, role: Role, password: str) -> None:
    """Create a user, or replace one's role and password and end their sessions and tokens."""
    if not name or name != name.strip() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(
            f"a user's name has 1 to {MAX_NAME_LENGTH} printable characters, and no outer spaces"
        )
    if len(password) < MIN_PASSWORD_LENGTH:
        raise InputError(f"a password needs at least {MIN_PASSWORD_LENGTH} characters")
    hashed = _hash_password(password, secrets.token_hex(16))
    upsert_rows(connection, account, [{"name": name, "role": role, "password_hash": hashed}])
    connection.execute(credential.delete().where(credential.c.account == name))


def remove_user(connection: Connection, name: str, disable_sign_in: bool = False) -> None:
    """Remove a user. Removing the last one turns sign-in off, so it requires `disable_sign_in`."""
    acquire_advisory_lock(connection, "users")
    _require_user(connection, name)
    if len(list_users(connection)) == 1 and not disable_sign_in:
        raise InputError(
            f"{name!r} is the last user, and without users anyone on this host can edit without signing in; "
            "add another user first, or pass --disable-sign-in"
        )
    connection.execute(account.delete().where(account.c.name == name))


def _require_user(connection: Connection, name: str) -> None:
    if not connection.scalar(select(exists().where(account.c.name == name))):
        raise InputError(f"there is no user {name!r}; `portfolio user list` lists the users")


def list_users(connection: Connection) -> Sequence[User]:
    rows = connection.execute(select(account.c.name, account.c.role).order_by(account.c.name))
    return [User(*row) for row in rows]


def has_users(connection: Connection) -> bool:
    return connection.scalar(select(account.c.name).limit(1)) is not None


def verify_password(connection: Connection, name: str, password: str) -> bool:
    """Check `password`. An unknown `name` takes as long as a known one."""
    stored = connection.scalar(select(account.c.password_hash).where(account.c.name == name)) or "$$"
    return hmac.compare_digest(stored, _hash_password(password, stored.split("$")[1]))


def issue_token(connection: Connection, name: str, lifetime: timedelta | None) -> str:
    """Return a new token. A `lifetime` of None gives an API token, which replaces the user's previous one."""
    _require_user(connection, name)
    replaced = (credential.c.account == name) & credential.c.expires_at.is_(None)
    connection.execute(
        credential.delete().where(credential.c.expires_at < get_utc_now() if lifetime else replaced)
    )
    token = secrets.token_urlsafe(32)
    row = {
        "token_hash": _hash_token(token),
        "account": name,
        "expires_at": get_utc_now() + lifetime if lifetime else None,
    }
    connection.execute(credential.insert().values(row))
    return token


def revoke_token(connection: Connection, token: str) -> None:
    connection.execute(credential.delete().where(credential.c.token_hash == _hash_token(token)))


def get_user_by_token(connection: Connection, token: str) -> User | None:
    is_valid = or_(credential.c.expires_at.is_(None), credential.c.expires_at > get_utc_now())
    query = select(account.c.name, account.c.role).join(credential)
    row = connection.execute(query.where(credential.c.token_hash == _hash_token(token), is_valid)).first()
    return User(*row) if row else None


class LoginRateLimiter:
    """Limits the sign-in attempts for each user name to `LOGIN_RATE_LIMIT`."""

    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())

    def record_attempt(self, name: str) -> bool:
        """Count an attempt for `name`, and return whether it is within the limit."""
        return self._limiter.hit(LOGIN_RATE_LIMIT, name)

    def reset(self, name: str) -> None:
        self._limiter.clear(LOGIN_RATE_LIMIT, name)
