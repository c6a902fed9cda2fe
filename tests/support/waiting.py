import time

PATIENCE = 60
"""Generous, because it only bounds a failure: a passing test goes on as soon as its condition holds."""


def until(condition, timeout=PATIENCE):
    """Return the first truthy value of `condition()`."""
    give_up_at = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"the condition did not hold within {timeout} s"
        time.sleep(0.02)
    return value
