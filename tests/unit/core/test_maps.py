import random

import pytest

from rollback_processors.core.maps import EMPTY

KEYS = {"numbers": lambda n: n, "ranks": lambda n: n * 2**32, "step ids": lambda n: f"run:{n}"}


@pytest.mark.parametrize("key_of", KEYS.values(), ids=KEYS)
def test_every_version_keeps_its_entries_while_a_map_grows_and_shrinks(key_of):
    shuffled = random.Random(1).sample
    keys = [key_of(number) for number in range(500)]
    versions = [(EMPTY, {})]
    for value, key in enumerate(shuffled(keys * 2, 1000)):
        entries, expected = versions[-1]
        versions.append((entries.set(key, value), {**expected, key: value}))
    for key in shuffled(keys, 500):
        entries, expected = versions[-1]
        versions.append((entries.delete(key), {other: value for other, value in expected.items() if other != key}))

    for entries, expected in versions:
        assert entries == expected
        assert not expected or entries.greatest() == max(expected)
        assert len(entries) == len(list(entries)) == len(expected)
        assert (keys[7] in entries, entries.get(keys[7], "none")) == (
            keys[7] in expected,
            expected.get(keys[7], "none"),
        )


@pytest.mark.parametrize("size", [3, 300])
def test_a_missing_key_is_a_key_error(size):
    entries = EMPTY
    for number in range(size):
        entries = entries.set(number, number)
    with pytest.raises(KeyError):
        entries[size]
    with pytest.raises(KeyError):
        entries.delete(size)
