import pytest

from tests.commands import report


@pytest.mark.slow
def test_the_demo_learns_and_races():
    found = report("demo")
    assert found["epochs"][-1]["loss"] < found["epochs"][0]["loss"] / 3
    assert found["comparison"]["same_batches"] and len(found["comparison"]["strategies"]) == 3
