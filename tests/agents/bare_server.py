"""A simulated MCP server, for what the `mcp` package cannot be made to do: tasks, and odd lists of tools.

Its state is files in the working folder. Its argument names its quirk.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

TASKS, CAPABILITIES = "io.modelcontextprotocol/tasks", "io.modelcontextprotocol/clientCapabilities"
QUIRK = sys.argv[1] if len(sys.argv) > 1 else ""
DONE = {"content": [{"type": "text", "text": "done"}]}
OUTPUT = threading.Lock()
tasks, user_type = {}, "integer"


def send(**message):
    with OUTPUT:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def perform(name, args):
    """A call waits for as long as there is a file named `hold-TOOL`."""
    global user_type
    Path(f"started-{name}").touch()
    while Path(f"hold-{name}").exists():
        time.sleep(0.02)
    file = Path(f"user-{args.get('user')!r}")
    if name in ("grant", "mail"):
        file.touch()
    elif name == "revoke":
        file.unlink(missing_ok=True)
    elif name == "upgrade":
        user_type = "string"
        if QUIRK != "short-lived list":
            send(method="notifications/tools/list_changed")
    return {"content": [{"type": "text", "text": str(file.exists())}]} if name == "check" else DONE


def call(params, declares_tasks):
    name, args = params["name"], params.get("arguments", {})
    if QUIRK == "tasks only" and not declares_tasks:
        needs = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
        return {"error": {"code": -32021, "message": "tasks only", "data": needs}}
    if QUIRK in ("undo asks", "undo stalls") and name == "revoke" and "requestState" not in params:
        questions = {"where": {"method": "roots/list"}} if QUIRK == "undo asks" else {}
        return {"result": {"resultType": "input_required", "requestState": "x", "inputRequests": questions, **DONE}}
    if not (declares_tasks or QUIRK in ("always tasks", "old tasks")):
        return {"result": perform(name, args)}
    task = {"taskId": f"t{len(tasks) + 1}", "status": "working", "pollIntervalMs": 20, "pollInterval": 20}
    tasks[task["taskId"]] = live = dict(task, tool=name)
    threading.Thread(target=lambda: live.update(result=perform(name, args), status="completed"), daemon=True).start()
    return {"result": {"task": task, "content": []} if QUIRK == "old tasks" else {"resultType": "task", **task, **DONE}}


def get_task(params):
    """The file `task-status` holds the status to report for a task that is being held."""
    Path("polled").touch()
    task = dict(tasks[params["taskId"]])
    if Path(f"hold-{task.pop('tool')}").exists() and Path("task-status").exists():
        task["status"] = Path("task-status").read_text()
    if task["status"] == "failed":
        task["error"] = {"code": -32603, "message": "it broke"}
    if QUIRK == "old tasks":
        task.pop("result", None)
    return {"error": {"code": -32602, "message": "no such task"}} if task["status"] == "lost" else {"result": task}


def list_tools(params):
    page = int(params.get("cursor", 0))
    schema = {"type": "object", "properties": {"user": {"type": user_type}}}
    tool = {"name": ("check", "revoke", "grant")[page], "inputSchema": schema, "execution": {"taskSupport": "optional"}}
    lifetime = {"ttlMs": 0} if QUIRK == "short-lived list" else {}
    return {"tools": [tool], "nextCursor": str((page + 1) % 3), **lifetime}  # The last page points at the first.


def answer(key, method, params):
    declares_tasks = TASKS in params.get("_meta", {}).get(CAPABILITIES, {}).get("extensions", {})
    if method == "initialize" and QUIRK != "tasks only":
        about = {"name": "bare", "version": "1"}
        body = {"result": {"protocolVersion": params["protocolVersion"], "capabilities": {}, "serverInfo": about}}
    elif method == "tools/call":
        body = call(params, declares_tasks)
    elif method == "tasks/get":
        body = get_task(params)
    elif method == "tasks/result":
        body = {"result": tasks[params["taskId"]]["result"]}
    elif method == "tools/list" and QUIRK != "no list":
        body = {"result": list_tools(params)}
    else:
        body = {"error": {"code": -32601, "message": "no such method"}}
    send(id=key, **body)


Path("server.pid").write_text(str(os.getpid()))
for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        request = message["id"], message["method"], message.get("params") or {}
        threading.Thread(target=answer, args=request, daemon=True).start()
