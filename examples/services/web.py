"""FastAPI under gunicorn: gunicorn web:app --workers 2 --worker-class uvicorn_worker.UvicornWorker"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from seats import PaymentDeclined, actions, book

from rollback_ledger import Ledger, NotApplied

ledger = Ledger(actions, drain=20)  # Not open yet, so it can be forked.


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with ledger:  # In each worker, after the fork.
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/seats/{seat}")
def book_seat(seat: str, card: str) -> dict[str, str]:
    try:
        with ledger.run() as run:
            book(seat, card)
    except (PaymentDeclined, NotApplied) as error:  # Outside the run, which must see the error to fail.
        raise HTTPException(409, str(error)) from None
    return {"run": run.id}
