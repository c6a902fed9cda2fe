"""The standard run on other libraries, as near as each allows. This runs in the peers' own environment."""

import asyncio
import json
import logging
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.measuring import measure


async def nothing(device: str = "") -> None:
    pass


async def agent_saga(folder: str) -> dict[str, float]:
    """In process, with an fsynced log. It has no probes and no cases."""
    from agent_saga import ActionSemantics, Compensation, FileWAL, PreFlightGate, SagaAborted, compensator, saga_scope

    compensator("nothing")(nothing)
    wal = FileWAL(Path(folder) / "saga.wal")
    await wal.start()
    gate = PreFlightGate(rules=())  # Its default rules refuse an irreversible step.

    async def flow(number: int) -> None:
        args = {"device": str(number)}
        try:
            async with saga_scope(wal=wal, gate=gate, halt_on_compensation_failure=False) as saga:
                for tool in ("write_audit", "assign_policy"):
                    undo = Compensation(nothing, args, handler="nothing")
                    await saga.execute(tool, ActionSemantics.COMPENSABLE, nothing, args, lambda _, undo=undo: undo)
                await saga.execute("ship_laptop", ActionSemantics.IRREVERSIBLE, nothing, args)
                raise LookupError("the hire was cancelled")
        except SagaAborted as aborted:
            if len(aborted.report.compensated) != 2:
                raise

    try:
        return await measure(flow)
    finally:
        await wal.close()


async def dbos(database_url: str) -> dict[str, float]:
    """Seven durable steps: three actions, a case, a reverse, a probe and an undo."""
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": database_url, "log_level": "ERROR"})
    step = DBOS.step()(nothing)

    @DBOS.workflow()
    async def provision(device: str) -> None:
        with suppress(LookupError):
            for _ in range(3):
                await step(device)
            raise LookupError("the hire was cancelled")
        for _ in range(4):
            await step(device)

    DBOS.launch()
    try:
        return await measure(lambda number: provision(str(number)))
    finally:
        DBOS.destroy()


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    peer = {"agent-saga": agent_saga, "dbos": dbos}[sys.argv[1]]
    print(json.dumps(asyncio.run(peer(sys.argv[2]))))
