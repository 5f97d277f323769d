import re
from pathlib import Path

import pytest

from cinesr.node.errors import SettingsError
from cinesr.node.settings import Settings
from cinesr.node.settings.loading import load_settings
from cinesr.node.settings.peers import AllowedCaller, Destination
from tests.support.peers import cinesr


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
        ({"toml": "port\xa0= 1"}, "line 1.*Retype its no-break space"),
        ({"toml": "host = \u201c::1\u201d"}, "Retype its left double quotation mark"),
        ({"toml": "[[destinations]]\nname = 'my pacs'"}, "name.*it must be .* with no space"),
        ({"toml": "[[destinations]]\naddress = 'A@b:1'"}, r"\(entry 1, name\) is missing"),
        ({"toml": "tls = true"}, "tls needs tls_certificate"),
        ({"CINESR_HTTP_PASSWORD_FILE": "/no/such/file"}, "Cannot read http_password_file"),
    ],
)
def test_a_faulty_setting_is_named(load, given, message):
    with pytest.raises(SettingsError, match=message):
        load(**given)


def numbers(model):
    return [name for name, field in model.model_fields.items() if field.annotation in (int, float)]


def destination(line):
    return f"[[destinations]]\nname = 'a'\naddress = 'A@host:104'\n{line}"


PATHS = ["data_dir", "tls_certificate", "tls_key", "tls_client_ca", "model", "http_password_file"]
NOT_PATHS = [
    "",
    " ",
    "$HOME/cinesr",
    "${DATA}/x",
    "%APPDATA%/x",
    '"/var/x"',
    " /var/x",
    "~no-one/x",
]
NOT_PATHS += ["C:\\cinesr", "smb://server/share"]
NOT_TITLES = [
    "MR1, MR2",
    "MR1;MR2",
    "192.0.2.*",
    "192.0.2.10-20",
    "MR1:192.0.2.10",
    "localhost",
    "",
]
TITLE_LISTS = {
    "allowed_senders": "allowed_senders = ['{}']",
    "aborting_senders": "aborting_senders = ['{}']",
    "sender_models": "[sender_models]\n'{}' = 'default'",
    "from_ae_titles": destination("from_ae_titles = ['{}']"),
    "skip_calling_aes": "[rules]\nskip_calling_aes = ['{}']",
}
SLIPS = {
    "a switch for a number": [
        *((name, f"{name} = {on}") for name in numbers(Settings) for on in ("false", "true")),
        *((name, destination(f"{name} = true")) for name in numbers(Destination)),
        ("max_study_age_days", "[rules]\nmax_study_age_days = false"),
    ],
    "a path that is blank, unexpanded or another machine's": [
        *((name, f"{name} = '{path}'") for name in PATHS for path in NOT_PATHS),
        *(("tls_ca", destination(f"tls = true\ntls_ca = '{path}'")) for path in NOT_PATHS),
        ("database_url", "database_url = 'sqlite:///$HOME/cinesr.db'"),
    ],
    "a list, an address or a pattern for an AE title": [
        *((name, line.format(t)) for name, line in TITLE_LISTS.items() for t in NOT_TITLES),
        *((name, line.format("MR*")) for name, line in list(TITLE_LISTS.items())[:-1]),
        ("allowed_senders", "allowed_senders = ['MR1@192.0.2.1, MR2@192.0.2.2']"),
        ("pacs", "pacs = 'A@one:104, B@two:104'"),
        ("ae_title", "ae_title = '$AE_TITLE'"),
    ],
    "a rule that can match nothing": [
        ("views", "[rules]\nviews = []"),
        ("max_study_age_days", "[rules]\nmax_study_age_days = -1"),
        ("skip_descriptions", "[rules]\nskip_descriptions = ['*stress*, *rest*']"),
        ("descriptions", "[rules]\ndescriptions = ['']"),
    ],
}


@pytest.mark.parametrize("kind", SLIPS)
def test_a_slip_that_would_pass_as_something_else_stops_the_start_by_name(load, kind):
    for name, toml in SLIPS[kind]:
        with pytest.raises(SettingsError, match=rf"(?=.*\b{name}\b).* is malformed"):
            pytest.fail(f"{toml} gave {load(toml)}")


def test_what_only_looks_like_a_slip_is_taken(load, tmp_path):
    (folder := tmp_path / "$ARCHIVE").mkdir()
    toml = f"""
        data_dir = '{folder}'
        tls_certificate = '~/node.crt'
        http_password = '$ecret, "quoted"'
        retention_days = 0
        allowed_senders = ['MR 1.5T', '2001:db8::/32', '192.0.2.7@192.0.2.7', 'MR1 @ 192.0.2.1']
        rules = {{calling_aes = ['MR*'], descriptions = ['SA cine, 8 mm']}}
    """
    settings = load(toml)
    assert (settings.data_dir, settings.tls_certificate) == (folder, Path.home() / "node.crt")
    titles = [caller.ae_title for caller in settings.allowed_senders]
    assert titles == ["MR 1.5T", "*", "192.0.2.7", "MR1"]
    assert Settings.model_validate_json(settings.model_dump_json()).rules == settings.rules


def test_an_empty_data_dir_flag_or_secret_file_is_named(load, tmp_path):
    done = cinesr("jobs", "list", "--data-dir", "", cwd=tmp_path)
    assert "--data-dir is malformed: it is empty" in done.stderr
    (secret := tmp_path / "secret").write_text("\n")
    with pytest.raises(SettingsError, match=r"http_password_file.* is empty"):
        load(CINESR_HTTP_PASSWORD_FILE=secret)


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


@pytest.mark.parametrize("toml", ["[destinations]\nname = 'a'", "[rules]\nviews = 'long-axis'"])
def test_one_value_in_place_of_a_list_is_shown_how_to_write_it(load, toml):
    with pytest.raises(SettingsError, match=r"must be a list.*double square brackets"):
        load(toml)


def test_a_user_without_a_home_is_told_to_set_the_data_folder(load, monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("os.getuid", lambda: 2**31 - 2)
    with pytest.raises(SettingsError, match=r"data_dir.*no user's home"):
        load()
