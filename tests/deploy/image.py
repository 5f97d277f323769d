"""Builds the Dockerfile's CPU image with buildah, then runs the demo and the service in it.

Run it as root. It needs no container engine and no registry: Debian with its own Python stands in
for the base image, and a wheel file for PyTorch's index.
"""

import argparse
import json
import os
import shutil
import ssl
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.peers import NodeProcess, StoreScp, find_program

ROOT = Path(__file__).parents[2]
BASE, IMAGE = "localhost/cinesr-base", "localhost/cinesr:cpu"
BASE_PACKAGES = "ca-certificates,python-is-python3,python3-pip"
USER_ID, DEMO_IMAGES = "10001", 100


class Buildah:
    """buildah without namespaces or overlay mounts, on a store of its own in `folder`."""

    def __init__(self, folder):
        store = ["--root", folder / "store", "--runroot", folder / "run", "--storage-driver", "vfs"]
        program = find_program("buildah", "buildah")
        self.command = ["env", "BUILDAH_ISOLATION=chroot", program, *store]

    def __call__(self, *arguments):
        return subprocess.check_output([*self.command, *arguments], text=True).strip()


def make_base(buildah, root, mirror):
    if not root.exists():
        partial = root.with_suffix(".part")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        options = ["--variant=minbase", f"--include={BASE_PACKAGES}", "bookworm", partial, *mirror]
        command = [find_program("debootstrap", "debootstrap"), *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for unwanted in "usr/lib/python3*/EXTERNALLY-MANAGED", "var/cache/apt/archives/*.deb":
            for file in partial.glob(unwanted):
                file.unlink()
        partial.rename(root)
    # A package mirror may have a certificate that only this machine trusts.
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/host-certificates.pem")
    pip = {"cert": "/etc/host-certificates.pem", "find-links": "/torch"}
    if index := os.environ.get("PIP_INDEX_URL"):
        pip["index-url"] = index
    settings = "".join(f"{name} = {value}\n" for name, value in pip.items())
    (root / "etc/pip.conf").write_text(f"[global]\n{settings}")
    container = buildah("from", "scratch")
    buildah("add", "--quiet", container, root, "/")
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
    buildah("commit", "--quiet", "--rm", container, BASE)


def build(buildah, torch_wheel):
    options = ["--pull-never", "--format", "docker", "--target", "cpu", "--tag", IMAGE]
    options += ["--build-arg", f"BASE_IMAGE={BASE}", "--build-arg", "TORCH_INDEX="]
    options += ["--volume", f"{torch_wheel.resolve()}:/torch/{torch_wheel.name}:ro"]
    subprocess.run([*buildah.command, "build", *options, ROOT], check=True)


class Container:
    def __init__(self, buildah):
        self._buildah, self._name = buildah, buildah("from", "--pull-never", IMAGE)
        self._config = json.loads(buildah("inspect", self._name))["OCIv1"]["config"]
        self.root = Path(buildah("mount", self._name))

    def command(self, *arguments, entrypoint=None, **environment):
        """As `docker run` would run it: as the image's user, and by its entry point."""
        options = [f"--env={name}={value}" for name, value in environment.items()]
        words = [entrypoint] if entrypoint else self._config["Entrypoint"]
        words = [*words, *(arguments or self._config["Cmd"])]
        return [*self._buildah.command, "run", *options, self._name, "--", *words]


class ContainedNode(NodeProcess):
    """The image's default command. It shares this machine's network, so it keeps to loopback."""

    def __init__(self, folder, container, pacs):
        super().__init__(folder)
        ports = {"CINESR_PORT": self.port, "CINESR_HTTP_PORT": self.http_port}
        self._command = container.command(
            CINESR_HOST="127.0.0.1", CINESR_PACS=pacs.address, **ports
        )

    def command(self):
        return self._command

    def inside(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def close(self):
        """buildah gives what it runs a session of its own, which the group's signal misses."""
        for process in self.inside() if self.running else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        super().close()


def check_demo(container):
    """Returns the folder of the phantom."""
    user = subprocess.check_output(container.command("-u", entrypoint="id"), text=True).strip()
    assert user == USER_ID, user
    subprocess.run(container.command("demo", "--no-stay"), check=True)
    demo = container.root / "home/cinesr/cinesr-demo"
    delivered = list(demo.glob("pacs/*/*.dcm"))
    assert len(delivered) == DEMO_IMAGES, len(delivered)
    assert {str(file.stat().st_uid) for file in delivered} == {USER_ID}
    return demo / "phantom"


def check_service(container, folder, phantom):
    with StoreScp(folder / "pacs") as pacs, ContainedNode(folder / "node", container, pacs) as node:
        node.send(phantom)
        node.wait_for("delivered")
        assert len(pacs.files()) == DEMO_IMAGES, len(pacs.files())
        assert node.get("/").ok
        service = next(each for each in node.inside() if each.name() == "cinesr")
        assert str(service.uids().real) == USER_ID
        service.terminate()  # as `docker stop` does
        assert node.process.wait(60) == 0


@contextmanager
def step(title):
    print(f"\n== {title}", flush=True)
    started_s = time.monotonic()
    yield
    print(f"ok, in {time.monotonic() - started_s:.0f} s", flush=True)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("torch_wheel", type=Path, help="PyTorch's CPU build for Python 3.11")
    options.add_argument("--mirror", nargs=1, default=[], help="of Debian, for debootstrap")
    options.add_argument(
        "--base-folder", type=Path, default=ROOT / "build/debian", help="kept for the next run"
    )
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory(prefix="cinesr-image-") as name:
        buildah = Buildah(folder := Path(name))
        with step("Making a base image from Debian"):
            make_base(buildah, arguments.base_folder.resolve(), arguments.mirror)
        with step("Building the Dockerfile's cpu target"):
            build(buildah, arguments.torch_wheel)
            container = Container(buildah)
        with step(f"The demo delivers {DEMO_IMAGES} images, as user {USER_ID}"):
            phantom = check_demo(container)
        with step(f"The service returns {DEMO_IMAGES} images to DCMTK, and stops cleanly"):
            check_service(container, folder, phantom)


if __name__ == "__main__":
    main()
