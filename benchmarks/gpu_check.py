"""Checks and times cinesr on a GPU machine that may have no network. See docs/gpus.md.

It needs only the standard library, pip and the machine's own PyTorch, and installs nothing there.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
WHEELHOUSE = ROOT / "wheelhouse"
TEST_TOOLS = ["hypothesis", "pytest", "pytest-timeout"]
NEVER_GATHERED = ["torch", "python-gdcm"]  # the check decodes no JPEG
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def name_of(requirement_or_wheel):
    return re.match(r"[\w-]+?(?=-\d|[^\w-]|$)", requirement_or_wheel)[0].lower().replace("_", "-")


def gather(arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    requirements = [
        *project["project"]["dependencies"],
        *project["project"]["optional-dependencies"]["train"],
        *project["build-system"]["requires"],
        *TEST_TOOLS,
    ]
    left_out = set(map(name_of, [*NEVER_GATHERED, *arguments.without]))
    options = ["--only-binary=:all:", f"--python-version={arguments.python}"]
    options += [f"--platform=manylinux_2_{glibc}_{arguments.machine}" for glibc in range(17, 29)]
    options += [f"--platform=manylinux2014_{arguments.machine}"]
    wanted = [each for each in requirements if name_of(each) not in left_out]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*PIP, "download", *options, "--dest", folder, *wanted], check=True)
        shutil.rmtree(WHEELHOUSE, ignore_errors=True)
        WHEELHOUSE.mkdir()
        for wheel in Path(folder).iterdir():
            if name_of(wheel.name) not in left_out:
                shutil.move(wheel, WHEELHOUSE)
    mebibytes = sum(wheel.stat().st_size for wheel in WHEELHOUSE.iterdir()) / 2**20
    print(f"{WHEELHOUSE} holds {mebibytes:.0f} MiB of wheels for Python {arguments.python}.")


def steps(device, folder):
    """Each step's title and command. The first two must pass for the others to mean anything."""
    offline = ["--no-index", "--find-links", WHEELHOUSE, "--no-deps"]
    packages = ["--target", folder / "packages", ROOT, *WHEELHOUSE.glob("*.whl")]
    yield "Installing", [*PIP, "install", *offline, "--no-compile", *packages]
    yield "The device and its speed", [sys.executable, "-m", "benchmarks.device", device]
    # Other test files import what is not in the wheelhouse.
    files = [
        file for file in (ROOT / "tests").rglob("test_*.py") if "mark.cuda" in file.read_text()
    ]
    yield "The CUDA tests", [sys.executable, "-m", "pytest", "-q", "-m", "cuda", *files]
    demo = ["demo", "--no-stay", "--out", folder / "demo"]
    yield "A node's round trip", [sys.executable, "-m", "cinesr_cli", *demo]
    yield "Its worker's device", ["grep", f"Worker .* on {device}", folder / "demo/node.log"]


def check(arguments):
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    failed = []
    with tempfile.TemporaryDirectory() as folder, arguments.out.open("w") as report:

        def say(text):
            for stream in sys.stdout, report:
                print(text, file=stream, flush=True)

        environment = os.environ | {"PYTHONPATH": f"{folder}/packages", "HF_HUB_OFFLINE": "1"}
        if arguments.device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        for number, (title, command) in enumerate(steps(arguments.device, Path(folder))):
            say(f"== {title}")
            started_s = time.monotonic()
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            done = subprocess.run(command, cwd=ROOT, env=environment, **output)
            verdict = "FAILED" if done.returncode else "ok"
            say(f"{done.stdout}{verdict}, in {time.monotonic() - started_s:.0f} s\n")
            if done.returncode:
                failed.append(title)
                if number < 2:
                    break
        say(f"Failed: {'; '.join(failed)}." if failed else f"All passed on {arguments.device}.")
    sys.exit(1 if failed else 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    wheels = commands.add_parser("wheels", help="gather what the check needs, with a network")
    wheels.add_argument("--python", default="{}.{}".format(*sys.version_info))
    wheels.add_argument("--machine", default=os.uname().machine)
    wheels.add_argument("--without", nargs="*", default=[], help="packages that are there already")
    wheels.set_defaults(command=gather)
    run = commands.add_parser("run", help="run the check, without a network")
    run.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    run.add_argument("--out", type=Path, default=ROOT / "build/gpu-check.txt")
    run.set_defaults(command=check)
    arguments = parser.parse_args()
    arguments.command(arguments)


if __name__ == "__main__":
    main()
