"""A small CRM to practise on, for docs/http-guide.md. It knows nothing of the ledger, and forgets all when it stops.

    python examples/crm_service.py [--port 8700] [--lag 0.1]

Like many real services, it answers reads from a replica, which shows a write only `--lag` seconds later.
`GET /truth` shows the real state at once.
"""

import argparse
import time
from copy import deepcopy

import uvicorn
from fastapi import FastAPI, HTTPException


class Database:
    def __init__(self, lag: float) -> None:
        self.lag = lag
        self.customers = {number: {"id": number, "plan": "free", "updated_at": 0} for number in (1, 2, 3)}
        self.subscribers: set[int] = set()
        self.mailed: list[int] = []
        self._history = [(float("-inf"), deepcopy((self.customers, self.subscribers)))]

    def commit(self) -> None:
        self._history.append((time.monotonic() + self.lag, deepcopy((self.customers, self.subscribers))))

    def replica(self) -> tuple[dict[int, dict], set[int]]:
        return next(state for shows_at, state in reversed(self._history) if shows_at <= time.monotonic())


def create_app(database: Database) -> FastAPI:
    app = FastAPI(title="CRM")

    def find(customers: dict[int, dict], customer: int) -> dict:
        if customer not in customers:
            raise HTTPException(404, "No such customer.")
        return customers[customer]

    @app.get("/customers/{customer}")
    async def read_customer(customer: int) -> dict:
        customers, _ = database.replica()
        return find(customers, customer)

    @app.patch("/customers/{customer}")
    async def update_customer(customer: int, fields: dict) -> dict:
        merged = find(database.customers, customer) | fields | {"updated_at": time.time_ns()}
        database.customers[customer] = {name: value for name, value in merged.items() if value is not None}
        database.commit()
        return database.customers[customer]

    @app.get("/newsletter")
    async def read_subscribers() -> list[int]:
        _, subscribers = database.replica()
        return sorted(subscribers)

    @app.post("/newsletter/subscribe")
    async def subscribe(customer: int) -> None:
        database.subscribers.add(customer)
        database.commit()

    @app.post("/newsletter/unsubscribe")
    async def unsubscribe(customer: int) -> None:
        database.subscribers.discard(customer)
        database.commit()

    @app.post("/welcome-mail")
    async def send_welcome(customer: int) -> None:
        database.mailed.append(customer)

    @app.get("/truth")
    async def read_truth(customer: int) -> dict:
        return {
            "plan": find(database.customers, customer).get("plan"),
            "subscribed": customer in database.subscribers,
            "mailed": customer in database.mailed,
        }

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A small CRM whose reads lag behind its writes.")
    parser.add_argument("--port", type=int, default=8700)
    parser.add_argument("--lag", type=float, default=0.1, help="seconds until a read shows a write")
    options = parser.parse_args()
    uvicorn.run(create_app(Database(options.lag)), host="127.0.0.1", port=options.port, access_log=False)
