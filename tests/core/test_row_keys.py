"""Which keys of a row are an input, which are a misspelling of one, and which are neither."""

import pytest

from tensorops import InvalidArgumentError
from tensorops.features import row_keys

SPELLING = row_keys.Spelling(["item", "user_id", "c2", "feature_1", "id", "u.x"])


@pytest.mark.parametrize(
    ("row", "meant"),
    [
        *[({key: 2}, "item") for key in ("Item", " item", "itme", "itm", "items", "iten")],
        *[({key: 2}, "user_id") for key in ("userId", "user-id", "usr_id")],
        ({"C2": 2}, "c2"),
        *[({"u": inner}, "u.x") for inner in ({"X": 3}, [{"x": 1}, {"X": 3}])],
        *[(row, "u.x") for row in ({"U": {"x": 3}}, {"u_x": 3}, {"u": {"y": 1}, "u.X": 3})],
    ],
    ids=str,
)
def test_a_key_near_a_missing_input_is_refused(row, meant):
    with pytest.raises(InvalidArgumentError, match=f"row 0 lacks '{meant}' and has"):
        SPELLING.check(row, "row 0")


@pytest.mark.parametrize(
    ("row", "x"),
    [
        ({"label": 1, "time": 2, "c27": 3, "feature_2": 4, "ip": 5, 6: 7}, None),
        ({"item": None, "Item": 2}, None),
        ({"u": {"x": 1, "X": 3}}, 1),
        ({"u.x": 2, "u": {"x": 1}}, 2),
        ({"u": [{"x": 1}, {"y": 2}, None]}, [1, None, None]),
        ({"u": None}, None),
    ],
    ids=str,
)
def test_other_keys_are_ignored(row, x):
    SPELLING.check(row, "row 0")
    assert row_keys.cell(row, "u.x") == x
