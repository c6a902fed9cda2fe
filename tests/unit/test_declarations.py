import inspect
from datetime import timedelta

import pytest

from rollback_ledger import EXTERNAL, Catalog, DeclarationError


def handler(step):
    pass


def generator(step):
    yield


def ship(address: str, *, express: bool = False) -> int:
    """Sends a box."""


PROBED = {"reverse": handler, "probe": handler}
SNAPSHOTS = {"snapshot": handler, "restore": handler}


@pytest.mark.parametrize(
    ("declare", "options", "problem"),
    [
        ("file_state", {}, "lacks `undo=`"),
        ("file_state", {"snapshot": handler}, "lacks `restore=`"),
        ("file_state", {"undo": handler, **SNAPSHOTS}, "other way of undoing"),
        ("file_state", {"undo": handler, "settle": 1}, "no option `settle=`"),
        ("file_state", {"undo": handler, "watch_for": 1}, "needs something to read with"),
        ("file_state", {"undo": "remove"}, "takes one Step"),
        ("file_state", {"undo": lambda: None}, "takes one Step"),
        ("file_state", {"undo": generator}, "generator"),
        ("stateful_external", {"reverse": handler}, "lacks `probe=`"),
        ("stateful_external", {"probe": EXTERNAL}, "lacks `reverse=`"),
        ("stateful_external", {"snapshot": handler}, "lacks `restore=`"),
        ("stateful_external", {**PROBED, "ignore": ["etag"]}, "names fields of a snapshot"),
        ("stateful_external", {**SNAPSHOTS, "ignore": ["*"]}, "nothing to compare"),
        ("stateful_external", {**SNAPSHOTS, "ignore": "at, etag"}, "one dotted path for each field"),
        ("stateful_external", {**SNAPSHOTS, "ignore": ["items[*].at"]}, "one dotted path for each field"),
        ("stateful_external", {**SNAPSHOTS, "independent": "yes"}, "true or false"),
        ("true_side_effect", {"next_steps": ["Call."], "independent": True}, "no option `independent=`"),
        ("stateful_external", {**PROBED, "setle": 1}, "Did you mean `settle=`"),
        ("stateful_external", {**PROBED, "settle": 600}, "must be longer than `settle`"),
        ("stateful_external", {**PROBED, "settle": -1}, "`settle` must be 0 or more"),
        ("stateful_external", {**PROBED, "settle": float("nan")}, "`settle` must be 0 or more"),
        ("stateful_external", {**PROBED, "timeout": "5s"}, "seconds or a timedelta"),
        ("stateful_external", {**PROBED, "attempts": 0}, "`attempts` must be"),
        ("stateful_external", {**PROBED, "resource": "device"}, "function of the arguments"),
        ("stateful_external", {**PROBED, "resource": lambda device: device}, "names 'device'"),
        ("stateful_external", {**PROBED, "redact": ["adress"]}, "names 'adress'"),
        ("true_side_effect", {}, "lacks `next_steps=`"),
        ("true_side_effect", {"next_steps": [" "]}, "not blank"),
        ("true_side_effect", {"next_steps": ["Call."], "undo": handler}, "`undo=` is refused"),
        ("true_side_effect", {"next_steps": ["Go to {args[adress]}."]}, "names no parameter"),
        ("true_side_effect", {"next_steps": ["Go to {address}."]}, "must start with args"),
        ("true_side_effect", {"next_steps": ["Go to {args"]}, "next_steps"),
    ],
)
def test_a_wrong_declaration_names_the_action_and_the_fault(declare, options, problem):
    with pytest.raises(DeclarationError, match="'ship'") as caught:
        getattr(Catalog("app"), declare)(**options)(ship)
    assert problem in str(caught.value)


def test_a_decorator_without_brackets_says_what_is_missing():
    with pytest.raises(DeclarationError, match=r"'ship'.*lacks `undo=`"):
        Catalog("app").file_state(ship)


def test_two_actions_cannot_share_a_name():
    catalog = Catalog("app")
    catalog.file_state(undo=handler)(ship)
    with pytest.raises(DeclarationError, match="already has an action ship"):
        catalog.true_side_effect(next_steps=["Call."])(ship)


def test_an_action_keeps_its_signature_and_takes_timedeltas():
    catalog = Catalog("app")
    action = catalog.stateful_external(**PROBED, settle=timedelta(minutes=2))(ship)
    assert (inspect.signature(action), action.__doc__) == (inspect.signature(ship), "Sends a box.")
    assert [declared.terms.settle for declared in catalog] == [120]
