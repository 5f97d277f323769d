import subprocess
import sys

import pytest

WATCH = """
import sys
sys.addaudithook(lambda event, details: event == "ctypes.dlsym" and print("calls", details[1]))
"""
LIBRARY = "import cinesr, numpy; cinesr.enhance_array(numpy.ones((3, 16, 16)), device='cpu')"
COMMAND = "from cinesr_cli.main import main; main()"


@pytest.mark.parametrize(
    ("program", "arguments", "tuned"),
    [
        (LIBRARY, [], False),
        (COMMAND, ["enhance", "--help"], True),
        (COMMAND, ["serve", "--help"], False),
    ],
    ids=["library", "enhance", "serve"],
)
def test_only_our_own_computing_processes_retune_the_allocator(program, arguments, tuned):
    output = subprocess.check_output([sys.executable, "-c", WATCH + program, *arguments], text=True)
    assert ("calls mallopt" in output) == tuned
