import email
import email.policy
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, time, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from zoneinfo import ZoneInfo

import pytest
from aiosmtpd.controller import Controller

from portfolio.config.loader import parse_config
from portfolio.core.errors import InputError
from portfolio.reporting.config import get_digest_configs, get_web_config
from portfolio.reporting.digest import render_digest, send_digest, send_due_digests
from portfolio.storage.database import schema
from portfolio_workers.health_checks import run_health_checks
from tests.support.servers import find_free_port
from tests.support.web_workspace import (
    LAST_DAY,
    SPECIAL_NAME,
    extend_config,
)
from tests.support.workspaces import read_code_examples, run_command


class MailServer:
    def __init__(self):
        self.port, self.mail, self.is_down = find_free_port(), [], False
        self.rejected_address = None

    async def handle_DATA(self, server, session, envelope):
        if self.is_down or envelope.rcpt_tos == [self.rejected_address]:
            return "451 Try again later"
        self.mail.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def format_config(self, name, extra_keys=""):
        to = f"mailto://127.0.0.1:{self.port}?from=fdd@example.org&to={name}@example.org"
        return f'[[digest]]\nname = "{name}"\nto = "{to}"\n{extra_keys}\n'


@pytest.fixture
def smtp():
    server = MailServer()
    controller = Controller(server, hostname="127.0.0.1", port=server.port)
    controller.start()
    yield server
    controller.stop()


class ChatWebhook(BaseHTTPRequestHandler):
    """A Mattermost webhook, which like other chats refuses a long message."""

    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"]
        is_accepted = self.path == "/hooks/hunter2" and len(text) <= 4000
        self.server.posts += [text] * is_accepted
        self.send_response(200 if is_accepted else 400)
        self.end_headers()


@pytest.fixture
def chat():
    with HTTPServer(("127.0.0.1", 0), ChatWebhook) as server, ThreadPoolExecutor(1) as thread:
        server.posts, server.url = [], f"mmost://127.0.0.1:{server.server_port}/hunter2"
        thread.submit(server.serve_forever, 0.01)
        yield server
        server.shutdown()


def get_morning_time(hour, minute=0):
    """Return a local time on the morning after the last analysed day."""
    return datetime.combine(LAST_DAY + timedelta(1), time(hour, minute), ZoneInfo("America/Chicago"))


def mark_night_done(portfolio, *names):
    building = schema.building
    with portfolio.database.write() as connection:
        connection.execute(building.update().where(building.c.name.in_(names)).values(last_night=LAST_DAY))


def test_each_recipient_gets_their_buildings_once_a_night(portfolio, tmp_path, smtp):
    tables = smtp.format_config("north", 'buildings = "north"') + smtp.format_config(
        "odd", f'buildings = ["{SPECIAL_NAME}"]'
    )
    workspace = extend_config(portfolio, tmp_path, tables + '[web]\nurl = "https://fdd.example.org/"')
    assert send_due_digests(workspace, get_morning_time(3)) == 0
    mark_night_done(portfolio, "north", SPECIAL_NAME)
    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(send_due_digests, [workspace] * 3, [get_morning_time(3)] * 3)) == 2
    assert send_due_digests(workspace, get_morning_time(23)) == 0
    north, odd = sorted(smtp.mail, key=lambda mail: mail["To"])
    assert north["Subject"] == "HVAC faults, 23 Apr 2026: 0 new faults, 2 continuing"
    assert re.search(r"1\. north/valve: Cooling valve.*, \$\d+ a day", north.get_content())
    assert SPECIAL_NAME not in north.get_content() and "north/" not in odd.get_content()
    assert odd.get_content_type() == "text/plain"
    assert f"{SPECIAL_NAME}/{SPECIAL_NAME}: Return air temperature sensor frozen" in odd.get_content()
    assert "https://fdd.example.org/faults/" in odd.get_content()


def test_a_night_that_never_ran_is_reported(portfolio, tmp_path, smtp):
    workspace = extend_config(
        portfolio, tmp_path, smtp.format_config("south", 'buildings = ["south"]\nlatest = "06:30"')
    )
    assert (
        send_due_digests(workspace, get_morning_time(6, 29)),
        send_due_digests(workspace, get_morning_time(6, 30)),
    ) == (0, 1)
    assert smtp.mail[0]["Subject"].endswith("no machine was assessed")


def test_a_failed_delivery_is_retried_and_does_not_block_others(portfolio, tmp_path, smtp, caplog):
    unset = '[[digest]]\nname = "unset"\nto = "$NO_SUCH_VARIABLE"\n'
    workspace = extend_config(portfolio, tmp_path, unset + smtp.format_config("all", "attach_report = true"))
    smtp.is_down = True
    assert send_due_digests(workspace, get_morning_time(8)) == 0
    assert "'all' was not delivered" in caplog.text and "$NO_SUCH_VARIABLE is not set" in caplog.text
    smtp.is_down = False
    assert [send_due_digests(workspace, get_morning_time(8, minute)) for minute in (1, 20, 40)] == [0, 1, 0]
    [report] = smtp.mail[0].iter_attachments()
    assert report.get_filename() == "faults-2026-04-23.html"


@pytest.mark.parametrize("portfolio", ["sqlite"], indirect=True)
def test_a_digest_too_long_for_a_chat_arrives_whole_in_parts(portfolio, tmp_path, chat, monkeypatch):
    monkeypatch.setenv("CHAT", chat.url)
    # Each link is a line of the digest, so a long address makes a long one.
    web = f'[web]\nurl = "https://{"x" * 2000}.example.org"\n'
    workspace = extend_config(portfolio, tmp_path, web + '[[digest]]\nname = "chat"\nto = "$CHAT"')
    assert [send_due_digests(workspace, get_morning_time(hour)) for hour in (8, 9)] == [1, 0]
    title, body = render_digest(workspace, *get_digest_configs(workspace.config), LAST_DAY)
    assert len(chat.posts) > 1 and chat.posts[0].startswith(title)
    assert "".join(body.split()) in "".join("".join(chat.posts).replace(title, "").split())


def test_status_reports_a_failed_digest_without_its_token(portfolio, tmp_path, chat, caplog):
    def configure_url(url):
        return extend_config(portfolio, tmp_path, f'[[digest]]\nname = "chat"\nto = "{url}"')

    assert (
        send_due_digests(configure_url("slack://hunter2secret"), get_morning_time(7)) == 0
    )  # malformed, so nothing is sent
    misconfigured = configure_url(chat.url + "x")
    assert send_due_digests(misconfigured, get_morning_time(8)) == 0
    [check] = run_health_checks(misconfigured, ["digests"])
    assert not check.ok and "chat (2026-04-23)" in check.detail
    assert "hunter2" not in check.detail + caplog.text
    assert send_due_digests(configure_url(chat.url), get_morning_time(9)) == 1
    assert all(check.ok for check in run_health_checks(misconfigured, ["digests"]))


def test_a_digest_requested_before_the_day_ends_does_not_suppress_the_real_one(portfolio, tmp_path, smtp):
    workspace = extend_config(portfolio, tmp_path, smtp.format_config("all"))
    with pytest.raises(InputError, match="has not ended yet"):
        send_digest(
            workspace, *get_digest_configs(workspace.config), LAST_DAY, get_morning_time(8) - timedelta(1)
        )
    assert send_due_digests(workspace, get_morning_time(8)) == len(smtp.mail) == 1


def test_each_address_is_retried_until_it_has_the_digest_once(portfolio, tmp_path, smtp):
    workspace = extend_config(portfolio, tmp_path, smtp.format_config("first@example.org,second"))
    smtp.is_down = True
    assert send_due_digests(workspace, get_morning_time(8)) == 0
    smtp.is_down, smtp.rejected_address = False, "first@example.org"
    assert [send_due_digests(workspace, get_morning_time(hour)) for hour in (9, 10)] == [0, 0]
    assert not any(check.ok for check in run_health_checks(workspace, ["digests"]))
    smtp.rejected_address = None
    assert [send_due_digests(workspace, get_morning_time(hour)) for hour in (11, 12)] == [1, 0]
    assert [mail["To"] for mail in smtp.mail] == ["second@example.org", "first@example.org"]


@pytest.mark.parametrize("portfolio", ["sqlite"], indirect=True)
def test_the_commands_deliver_without_the_service(portfolio, tmp_path, smtp):
    workspace = extend_config(portfolio, tmp_path, smtp.format_config("all"))
    stores = {"PORTFOLIO_DATABASE_URL": workspace.database_url, "PORTFOLIO_STORE_URL": workspace.store_url}
    assert "NEW (1)" in run_command(tmp_path, "digest", "--dry-run", **stores).stdout
    smtp.is_down = True
    assert [run_command(tmp_path, "digest", **stores).returncode for _ in range(2)] == [2, 2]
    smtp.is_down = False
    assert [run_command(tmp_path, "digest", **stores).returncode for _ in range(2)] == [0, 0]
    assert len(smtp.mail) == 1
    orders = run_command(tmp_path, "work-orders", "--building", "north", **stores).stdout.splitlines()
    assert [line.split(",")[2] for line in orders] == ["equipment", "valve", "biased"]


@pytest.mark.parametrize("portfolio", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[digest]]\nname = "a"\nto = "json://localhost"\nbuildings = ["nort"]', "did you mean 'north'"),
        ('[[digest]]\nname = "a"\nto = "x"\n' * 2, "two digests"),
        ('[[digest]]\nname = "a"', "to: this key is missing"),
        ('[web]\nurl = "javascript:alert(1)"', "web.url"),
        ('[web]\nunit = "us"', "did you mean 'units'"),
    ],
)
def test_configuration_errors_name_the_key(portfolio, tmp_path, text, message):
    workspace = extend_config(portfolio, tmp_path, text).config
    with pytest.raises(InputError, match=message):
        get_digest_configs(workspace), get_web_config(workspace)


def parse_documented_config(page):
    [example] = read_code_examples(page, "toml")
    return parse_config(
        example + '[buildings.library]\ntimezone = "UTC"\n[buildings.clinic]\ntimezone = "UTC"'
    )


def test_documented_web_settings_are_parsed():
    config = get_web_config(parse_documented_config("web.md"))
    assert (config.url, config.currency, config.units) == ("https://fdd.example.org", "€", "site")


def test_documented_digest_settings_are_parsed():
    configs = get_digest_configs(parse_documented_config("digest.md"))
    assert [(each.name, each.to, each.buildings, each.latest, each.attach_report) for each in configs] == [
        ("facilities", "$FACILITIES_MAIL", ("library", "clinic"), time(7), True),
        ("on call", "$ON_CALL_CHAT", (), time(6), False),
    ]
