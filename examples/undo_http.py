"""Creates, updates and deletes customers over HTTP, fails, and gets them back.

    python examples/undo_http.py

It needs no outside service: a small API with ETags runs on loopback. The ledger goes in `.rollback-ledger` under the
current folder, or where ROLLBACK_LEDGER_URL says.
"""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

import httpx

from rollback_ledger import Catalog, Ledger, RunStatus
from rollback_ledger.connectors.http import HttpResource

RECORDS = {
    "/customers/1": {"id": 1, "name": "Acme", "plan": "free", "updated_at": 0},
    "/customers/2": {"id": 2, "name": "Globex", "plan": "pro", "updated_at": 0},
}
NEW_IDS = count(3)


def main() -> int:
    server = HTTPServer(("127.0.0.1", 0), CustomersApi)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    actions = Catalog("crm")
    client = httpx.Client(base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False)
    customers = HttpResource(
        actions,
        client,
        "/customers/{id}",
        ignore=["updated_at"],
        undo_delete_by="PUT",  # This API takes a record back under its old id. Most do not.
        settle=0.1,
    )

    show("Before")
    with Ledger(actions) as ledger:
        try:
            with ledger.run() as run:
                customers.create({"name": "Initech", "plan": "free"})
                customers.update(1, {"plan": "pro", "discount": 20})
                customers.delete(2)
                show("Changed")
                raise RuntimeError("those were the wrong customers")
        except RuntimeError:
            report = ledger.wait(run.id, timeout=600)
    show("After")
    print(f"\n{report}")
    return 0 if report.status is RunStatus.ROLLED_BACK else 1


def show(heading: str) -> None:
    print(f"{heading}:")
    for path, record in sorted(RECORDS.items()):
        print(f"  {path}", {name: value for name, value in record.items() if name != "updated_at"})


class CustomersApi(BaseHTTPRequestHandler):
    """Stands for your real service."""

    def do_GET(self) -> None:
        self.answer(200 if self.path in RECORDS else 404)

    def do_POST(self) -> None:
        new_id = next(NEW_IDS)
        self.path += f"/{new_id}"
        self.store({"id": new_id} | self.body())

    def do_PUT(self) -> None:
        self.store(self.body())

    def do_PATCH(self) -> None:
        record = RECORDS[self.path] | self.body()
        self.store({name: value for name, value in record.items() if value is not None})

    def do_DELETE(self) -> None:
        self.answer(204 if self.conditions_hold() and RECORDS.pop(self.path, None) else 412)

    def store(self, record: dict) -> None:
        if not self.conditions_hold():
            self.answer(412)
            return
        status = 200 if self.path in RECORDS else 201
        RECORDS[self.path] = record | {"updated_at": time.time_ns()}
        self.answer(status)

    def conditions_hold(self) -> bool:
        if "If-None-Match" in self.headers:
            return self.path not in RECORDS
        return self.headers.get("If-Match") in (None, self.etag())

    def etag(self) -> str:
        return f'"{RECORDS.get(self.path, {}).get("updated_at")}"'

    def body(self) -> dict:
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, status: int) -> None:
        self.send_response(status)
        if status in (200, 201):
            self.send_header("Content-Type", "application/json")
            self.send_header("ETag", self.etag())
        self.end_headers()
        if status in (200, 201):
            self.wfile.write(json.dumps(RECORDS[self.path]).encode())

    def log_message(self, *details: object) -> None:
        """Keeps the example's output short."""


if __name__ == "__main__":
    sys.exit(main())
