import re
import tomllib

from cinesr.node.settings import Settings
from cinesr.node.settings.loading import load_settings
from cinesr.node.settings.peers import Destination
from tests.support.peers import cinesr


def test_the_file_changes_nothing_and_shows_every_setting_with_its_default(tmp_path):
    assert cinesr("init", cwd=tmp_path, env={"CINESR_CONFIG": "cinesr.toml"}).returncode == 0
    file = tmp_path / "cinesr.toml"
    assert load_settings(file) == Settings()

    shown = tomllib.loads(re.sub(r"(?m)^# (?=\w+ = |\[)", "", file.read_text()))
    for model, table in (Settings, shown), (Destination, shown["destinations"][0]):
        assert {name.removesuffix("_file") for name in table} == set(model.model_fields)
    assert (shown["port"], shown["tls"], shown["rules"]["views"]) == (11112, False, ["short-axis"])


def test_beyond_loopback_it_wants_senders_and_makes_a_private_password(tmp_path):
    file = tmp_path / 'a "folder"' / "node.toml"
    refused = cinesr("init", file, "--host", "0.0.0.0")
    assert refused.returncode == 1
    assert "allowed_senders" in refused.stderr
    assert not file.parent.exists()

    done = cinesr("init", file, "--host", "0.0.0.0", "--allowed-senders", "MR1@192.0.2.10, PACS")
    settings = load_settings(file)
    settings.check_exposure()
    assert [sender.ae_title for sender in settings.allowed_senders] == ["MR1", "PACS"]
    password = settings.http_password.get_secret_value()
    assert len(password) > 20
    assert password not in done.stdout + file.read_text()
    assert file.with_suffix(".password").stat().st_mode & 0o077 == 0


def test_it_never_replaces_a_file(tmp_path):
    (tmp_path / "cinesr.toml").write_text("port = 104")
    assert "exists already" in cinesr("init", cwd=tmp_path).stderr
    assert (tmp_path / "cinesr.toml").read_text() == "port = 104"
