from importlib.metadata import version

from tests.support.peers import cinesr


def test_the_version_is_the_installed_packages():
    done = cinesr("--version")
    assert (done.returncode, done.stdout) == (0, f"cinesr {version('cinesr')}\n")
