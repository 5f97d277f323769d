"""Progress bars on standard error, for a terminal only."""

import sys

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def progress_bars() -> Progress:
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True, quiet=not sys.stderr.isatty()),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )
