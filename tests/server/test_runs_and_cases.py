from concurrent.futures import ThreadPoolExecutor

from rollback_ledger import Ledger
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import HttpRun, escaped, ok, shipped_box
from tests.support.waiting import until


def everything(client, path, **filters):
    found, cursor = [], {}
    while True:
        page = ok(client.get(path, params={"limit": 2, **filters, **cursor}))
        found += [item.get("id") or item["run_id"] for item in page["items"]]
        if page["next"] is None:
            return found
        cursor = {"cursor": page["next"]}


def test_two_people_claim_at_once_and_the_winner_closes_the_case(either_server):
    server = either_server
    case = shipped_box(server)
    with ThreadPoolExecutor() as pool:
        claims = list(pool.map(lambda client: client.post(f"{case}/claim"), [server.dana, server.omar]))
    won, lost = sorted(claims, key=lambda response: response.status_code)
    name = ok(won)["claimed_by"]
    assert f"{name} has claimed the case" in ok(lost, 409)["detail"]
    winner, loser = (server.dana, server.omar) if name == "dana" else (server.omar, server.dana)

    ok(loser.post(f"{case}/release"), 409)
    ok(loser.post(f"{case}/waive", json={"reason": "cheap"}), 409)
    assert "no undo to retry" in ok(winner.post(f"{case}/retry"), 409)["detail"]
    assert ok(loser.post(f"{case}/comment", json={"note": "On the truck."}))["comments"][0]["note"] == "On the truck."
    assert "by: " in ok(winner.post(f"{case}/resolve", json={"note": "n", "by": "someone"}), 422)["detail"]

    closed = ok(winner.post(f"{case}/resolve", json={"note": "Intercepted."}))
    assert (closed["outcome"], closed["closed_by"], closed["note"]) == ("compensated", name, "Intercepted.")
    assert ok(server.viewer.get("/runs/onboard-42"))["status"] == "resolved"


def test_a_retry_can_earn_reversed(server):
    def unassign(step):
        if broken:
            raise OSError("down")
        app.policies.clear()

    broken, app = True, Helpdesk(reverse=unassign, attempts=1, settle=0)
    with Ledger(app.catalog, server.url) as ledger:
        with failing(ledger, "r"):
            app.assign_policy("LT-1")
        assert outcome(ledger, "r") == ["needs_human/undo_failed"]
        ok(server.omar.post("/cases/r:1/claim"))
        assert ok(server.dana.post("/cases/r:1/release", json={"force": True}))["claimed_by"] is None
        broken = False
        assert ok(server.dana.post("/cases/r:1/retry"))["outcome"] == "retried"
        assert outcome(ledger, "r") == ["reversed"]


def test_runs_and_cases_are_paged_and_filtered(server):
    for run_id, seconds in [("a", 4000), ("b", 1000), ("c_%", 3000), ("d", 0.001), ("e", 2000)]:
        shipped_box(server, run_id, terms={"respond_within": seconds}, action="wipe" if run_id == "e" else "ship")
    HttpRun(server.agent, "f", app="billing")
    ok(server.dana.post("/cases/b:1/claim"))
    until(lambda: ok(server.viewer.get("/cases/d:1"))["overdue"])

    def runs(**filters):
        return everything(server.viewer, "/runs", **filters)

    def cases(**filters):
        return [case_id.removesuffix(":1") for case_id in everything(server.viewer, "/cases", **filters)]

    assert runs() == ["f", "e", "d", "c_%", "b", "a"]
    assert runs(status="running") == runs(app="billing") == runs(search="F") == ["f"]
    assert runs(search="%") == ["c_%"]
    assert cases() == cases(reason="irreversible") == ["d", "b", "e", "c_%", "a"]
    assert cases(status="claimed") == cases(claimed_by="dana") == ["b"]
    assert cases(status="unclaimed", action="ship") == ["d", "c_%", "a"]
    assert cases(status="overdue") == ["d"]
    assert cases(app="billing") == cases(reversibility="file_state") == cases(status="closed") == []
    for run_id in "ead":
        ok(server.dana.post(f"/cases/{run_id}:1/waive", json={"reason": "It can stay."}))
    assert (cases(status="closed"), cases()) == (["d", "a", "e"], ["b", "c_%"])


def test_any_printable_text_works_as_a_run_id(server):
    for run_id in ["a/b", "a/preview", "a%2Fb", "what?x=1#y", "..", "a:1", "a  b+c", "größe/猫", "'; --"]:
        case = shipped_box(server, run_id)
        assert ok(server.viewer.get(f"/runs/{escaped(run_id)}"))["run_id"] == run_id
        assert ok(server.dana.post(f"{case}/claim"))["id"] == f"{run_id}:1"


def test_bad_requests_name_the_field(server):
    case = shipped_box(server)
    for path, status, named in [
        ("/runs?status=roled_back", 422, "status: "),
        ("/runs?stauts=running", 422, "stauts: "),
        ("/runs?limit=100000", 422, "limit: "),
        ("/cases?cursor=WzFd", 422, "cursor: "),
        ("/cases/onboard-42", 422, "RUN:NUMBER"),
        ("/runs/a%00b", 422, "run id"),
        ("/runs/nope", 404, "no run 'nope'"),
        ("/cases/onboard-42:2", 404, "no case"),
    ]:
        assert named in ok(server.viewer.get(path), status)["detail"]
    for body, status, named in [
        ("{}", 422, "note: "),
        ('{"note": "  "}', 422, "note is empty"),
        ('{"note": "\\ud800"}', 422, "note: "),
        ('{"note": "n", "\\ud800": 1}', 422, ""),
        (f'{{"note": "{"x" * 4001}"}}', 422, "note: "),
        ('{"note"', 422, "body: "),
        ("[" * 100_000, 400, "body: "),
    ]:
        response = server.dana.post(f"{case}/resolve", content=body, headers={"Content-Type": "application/json"})
        assert named in ok(response, status)["detail"]
        assert len(response.content) < 300
    assert ok(server.viewer.get(case))["status"] == "open"
