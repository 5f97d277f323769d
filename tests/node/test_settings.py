import re
from pathlib import Path

import pytest

from cinesr.node.errors import SettingsError
from cinesr.node.settings import Settings, load_settings
from cinesr.node.settings.peers import AllowedCaller, Destination


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(toml="", flags=None, **variables):
        (tmp_path / "cinesr.toml").write_bytes(toml.encode())
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return load_settings(tmp_path / "cinesr.toml", **(flags or {}))

    return load


def test_flags_override_variables_which_override_the_file(load):
    toml = '\ufeffport = 1\r\nhttp_port = 1\r\nae_title = "FILE"\r\n'
    settings = load(toml, {"port": 3, "http_port": None}, CINESR_PORT=2, CINESR_HTTP_PORT=2)
    assert (settings.port, settings.http_port, settings.ae_title) == (3, 2, "FILE")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"toml": "prot = 1"}, r"prot in .*cinesr.toml is unknown; did you mean port\?"),
        ({"CINESR_AE_TITEL": "A"}, "CINESR_AE_TITEL is unknown; did you mean ae_title"),
        ({"CINESR_PORT": "many"}, "CINESR_PORT is malformed"),
        ({"CINESR_RULES": "{"}, "CINESR_RULES is malformed"),
        ({"flags": {"pacs": "host:104"}}, "--pacs is malformed: write it as AE@HOST:PORT"),
        ({"toml": "port ="}, "not valid TOML.*line 1|not valid TOML.*end of document"),
        ({"toml": "[rules]\nveiws = []"}, r"\(veiws\) is unknown; did you mean views"),
        ({"toml": "[rules]\nport = 1"}, "belongs above"),
        ({"toml": "[[destinations]]\nname = 'a'"}, r"\(entry 1\) is malformed: give either"),
        ({"CINESR_ALLOWED_SENDERS": "MR1@scanner.example"}, "CINESR_ALLOWED_SENDERS"),
        ({"toml": "tls = true"}, "tls needs tls_certificate"),
        ({"CINESR_HTTP_PASSWORD_FILE": "/no/such/file"}, "Cannot read http_password_file"),
    ],
)
def test_a_faulty_setting_is_named(load, given, message):
    with pytest.raises(SettingsError, match=message):
        load(**given)


def test_secrets_come_from_files_and_are_never_shown(load, tmp_path):
    (secret := tmp_path / "secret").write_text("hunter2\n")
    toml = f"[[destinations]]\nname = 'web'\nurl = 'https://a/b'\ntoken_file = '{secret}'"
    settings = load(toml, CINESR_HTTP_PASSWORD_FILE=secret)
    secrets = settings.http_password, settings.destinations[0].token
    assert [secret.get_secret_value() for secret in secrets] == ["hunter2"] * 2
    assert "hunter2" not in repr(settings) + settings.model_dump_json()


@pytest.mark.parametrize(
    ("given", "missing"),
    [
        ({"host": "0.0.0.0"}, "allowed_senders.*http_password"),
        ({"host": "::", "allowed_senders": "MR1"}, "set http_password"),
        ({"host": "192.0.2.1", "allowed_senders": "MR1", "http_password": ""}, "http_password"),
        ({"host": "192.0.2.1", "http_host": "localhost"}, "set allowed_senders"),
        ({"http_host": "0.0.0.0"}, "set http_password"),
    ],
)
def test_listening_beyond_loopback_needs_its_guards(given, missing):
    with pytest.raises(SettingsError, match=missing):
        Settings(**given).check_exposure()
    Settings(**given | {"allowed_senders": "MR1", "http_password": "x"}).check_exposure()


@pytest.mark.parametrize(
    ("entry", "admitted"),
    [
        ("MR1", True),
        ("MR2", False),
        ("MR1@192.0.2.7", True),
        ("MR1@192.0.2.8", False),
        ("*@192.0.2.0/24", True),
        ("192.0.3.0/24", False),
    ],
)
def test_the_allow_list_checks_title_and_address(entry, admitted):
    for host in ("192.0.2.7", "::ffff:192.0.2.7"):
        assert AllowedCaller.model_validate(entry).admits("MR1", host) is admitted


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert {*Settings.model_fields, *Destination.model_fields} <= set(re.findall(r"`(\w+)`", page))
