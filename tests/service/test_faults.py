import pytest

from tests.support.drill import Drill


@pytest.mark.parametrize("shared", [False, True], ids=["embedded", "postgresql-redis"])
def test_no_fault_loses_doubles_or_strands_an_image(tmp_path, shared):
    """A short run of benchmarks/faults.py. Between them the two set-ups meet every kind."""
    with Drill(tmp_path, seed=1, shared=shared) as drill:
        drill.faults = (
            [*drill.faults[1::2], drill.restart_database] if shared else drill.faults[::2]
        )
        drill.strike(len(drill.faults))
        wrong, figures = drill.verdict()
    assert wrong == []
    assert figures["images delivered"] == figures["images acknowledged"] > 0
