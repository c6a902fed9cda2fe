"""An MCP server whose one tool appends to the outbox that is named on its command line."""

import json
import sys
from pathlib import Path

TOOL = {
    "name": "send",
    "description": "Send mail",
    "inputSchema": {"type": "object", "properties": {"to": {"type": "string"}}},
}


def result_of(method, params):
    if method == "initialize":
        about = {"name": "mail", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/call":
        with Path(sys.argv[1]).open("a") as outbox:
            print(params["arguments"]["to"], file=outbox)
        return {"content": [{"type": "text", "text": "sent"}]}
    return {"tools": [TOOL]} if method == "tools/list" else {}


# Written without the `mcp` package, whose import would add a second to every turn.
if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = result_of(message["method"], message.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
