import subprocess
from datetime import timedelta

import pytest
from limits import RateLimitItemPerMinute

from portfolio.core.errors import InputError
from portfolio.storage.database import follow_up_schema
from portfolio.web import auth
from tests.support.web_workspace import VALVE, Browser, extend_config, extract_text, get_first_fault
from tests.support.workspaces import PORTFOLIO_COMMAND, read_rows, run_command

PASSWORD = "correct horse"
pytestmark = pytest.mark.parametrize("portfolio", ["postgres"], indirect=True)


def add_user(portfolio, name, role):
    with portfolio.database.write() as connection:
        auth.add_user(connection, name, role, PASSWORD)
        return {"Authorization": f"Bearer {auth.issue_token(connection, name, None)}"}


def list_route_paths(portfolio, method):
    """Return every path that accepts `method`, so that a new route is tested too."""
    from portfolio.web.routes import api, equipment, faults, fleet, jobs

    values = {"fault_id": get_first_fault(portfolio, VALVE).id, "building": "north", "name": "valve"}
    paths = [
        route.path.format(job_id=1, action="cancel", **values)
        for module in (api, equipment, faults, fleet, jobs)
        for route in module.router.routes
        if method in route.methods
    ]
    assert len(paths) >= 7
    return paths


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "fdd.example.org"])
def test_it_will_not_listen_beyond_loopback_without_a_user(portfolio, host):
    with pytest.raises(InputError, match="no sign-in"):
        Browser(portfolio, host)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("127.0.0.1", 200),
        ("[::1]:8000", 200),
        ("other.example", 400),
        ("localhost.other.example", 400),
        ("[", 400),
    ],
)
def test_a_loopback_server_checks_its_host_header(browser, host, status):
    assert browser.get("/", headers={"Host": host}).status_code == status


def test_a_proxy_to_loopback_requires_sign_in(portfolio, tmp_path):
    proxied = extend_config(portfolio, tmp_path, '[web]\nurl = "https://fdd.example.org"')
    response = Browser(proxied, url="http://fdd.example.org").get("/")
    assert response.url.path == "/sign-in" and "Secure" in response.headers["set-cookie"]


def test_once_there_is_a_user_everything_needs_sign_in(browser, portfolio):
    add_user(portfolio, "manager", "editor")
    for path in list_route_paths(portfolio, "GET"):
        response = browser.get(path)
        assert response.status_code == 401 or response.url.path == "/sign-in", path
    for path in list_route_paths(portfolio, "POST"):
        response = browser.send_form(path)
        assert response.status_code == 401 or response.url.path == "/sign-in", path
    assert browser.get("/health").text == "ok"


def test_a_public_server_requires_sign_in_after_its_last_user_is_removed(portfolio):
    token = add_user(portfolio, "manager", "editor")
    browser = Browser(portfolio, "0.0.0.0")
    assert browser.get("/api/night", headers=token).status_code == 200
    with portfolio.database.write() as connection:
        auth.remove_user(connection, "manager", disable_sign_in=True)
    assert (
        browser.get("/api/night", headers=token).status_code == browser.get("/api/night").status_code == 401
    )


def test_signing_in_and_out(browser, portfolio):
    add_user(portfolio, "manager", "editor")
    for name, password in (("manager", "wrong"), ("nobody", PASSWORD), ("", "")):
        assert browser.send_form("/sign-in", name=name, password=password).status_code == 401
    assert browser.send_form("/sign-in", name="manager", password=PASSWORD, next="/jobs").url.path == "/jobs"
    page = browser.send_form(f"/faults/{get_first_fault(portfolio, VALVE).id}", action="acknowledge")
    assert "Acknowledged manager," in extract_text(page.text)
    session = browser.cookies["portfolio_session"]
    stored = str(
        read_rows(portfolio, follow_up_schema.account) + read_rows(portfolio, follow_up_schema.credential)
    )
    assert PASSWORD not in stored and session not in stored
    browser.send_form("/sign-out")
    assert browser.get("/api/night", headers={"Cookie": f"portfolio_session={session}"}).status_code == 401


def test_a_session_expires(browser, portfolio):
    add_user(portfolio, "manager", "editor")
    with portfolio.database.write() as connection:
        assert (
            auth.get_user_by_token(connection, auth.issue_token(connection, "manager", timedelta(seconds=-1)))
            is None
        )


@pytest.mark.parametrize("target", ["//other.example", "/\\other.example", "https://other.example", "/\t/x"])
def test_sign_in_redirects_only_to_this_app(browser, target):
    assert 'name="next" value="/"' in browser.get("/sign-in", params={"next": target}).text


def test_sign_in_attempts_are_rate_limited(browser, portfolio, monkeypatch):
    monkeypatch.setattr(auth, "LOGIN_RATE_LIMIT", RateLimitItemPerMinute(2, multiples=5))
    add_user(portfolio, "manager", "editor")
    responses = [
        browser.send_form("/sign-in", name="manager", password=word) for word in ("a", "b", PASSWORD)
    ]
    assert [response.status_code for response in responses] == [401, 401, 429]


def test_a_viewer_sees_everything_and_changes_nothing(browser, portfolio):
    browser.headers.update(add_user(portfolio, "guest", "viewer"))
    assert "Assign to" not in browser.read_text(f"/faults/{get_first_fault(portfolio, VALVE).id}")
    for path in list_route_paths(portfolio, "POST"):
        response = browser.send_form(path, action="acknowledge")
        assert response.status_code == 403 and "Viewers cannot" in response.text, path


def test_no_form_is_accepted_without_its_token_or_from_another_site(browser, portfolio):
    for path in list_route_paths(portfolio, "POST"):
        for headers in (
            {"Origin": "http://localhost:9000"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert browser.send_form(path, headers, action="acknowledge").status_code == 403, path
        if not path.startswith("/api/"):
            assert browser.post(path, data={"action": "acknowledge"}).status_code == 403, path
    assert read_rows(portfolio, follow_up_schema.follow_up) == []
    assert browser.send_form("/jobs", {"Origin": "http://localhost:8000"}).status_code == 200


def test_a_large_request_is_refused(browser):
    assert browser.send_form("/jobs", equipment="x" * 70_000).status_code == 413
    assert browser.post("/api/jobs", content=iter([b"{}"])).status_code == 411


def test_users_are_managed_from_the_command_line(portfolio, tmp_path):
    extend_config(portfolio, tmp_path, "")
    refused = run_command(tmp_path, "serve", "--host", "0.0.0.0")
    assert refused.returncode == 2 and "portfolio user add" in refused.stderr
    add = [*PORTFOLIO_COMMAND, "-C", tmp_path, "user", "add", "guest", "--viewer"]
    assert subprocess.run(add, input=b"short\n").returncode == 2
    subprocess.run(add, input=PASSWORD.encode() + b"\n", check=True)
    token = run_command(tmp_path, "user", "token", "guest").stdout.strip()
    with type(portfolio)(tmp_path).database.read() as connection:
        assert auth.get_user_by_token(connection, token) == auth.User("guest", "viewer")
        assert auth.verify_password(connection, "guest", PASSWORD)
    refused = run_command(tmp_path, "user", "remove", "guest")
    assert refused.returncode == 2 and "'guest' is the last user" in refused.stderr
    assert "Sign-in is off" in run_command(tmp_path, "user", "remove", "guest", "--disable-sign-in").stderr
