"""Simulated coding agents. They send their documented payloads through the command that was really installed."""

import json
import os
import signal
import subprocess
from itertools import count
from pathlib import Path

from typer.testing import CliRunner

from rollback_ledger.cli.app import app
from rollback_ledger.hooks.project import Project
from tests.support.folders import tree
from tests.support.waiting import PATIENCE, until

SETTINGS = {"claude-code": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
_EVENTS = {"prompt": "UserPromptSubmit", "before": "PreToolUse", "after": "PostToolUse", "stop": "Stop"}
_GEMINIS_EVENTS = {"prompt": "BeforeAgent", "before": "BeforeTool", "after": "AfterTool", "stop": "AfterAgent"}
_numbers = count(1)


def command(*arguments, expect=0, input=None):
    """The command's output. It runs in this process, which saves a start for each."""
    result = CliRunner().invoke(app, list(map(str, arguments)), input=input, env={"ROLLBACK_LEDGER_URL": None})
    if result.exception is not None and not isinstance(result.exception, SystemExit):
        raise result.exception
    assert result.exit_code == expect, result.output
    return result.stdout


def undo(*arguments, expect=0):
    return command("undo", "--yes", *arguments, expect=expect)


def steps_of(run_id):
    return [(step["action"], step["status"]) for step in json.loads(command("show", run_id, "--json"))["steps"]]


def files(root):
    return {name: it for name, it in tree(root).items() if name.split("/")[0] not in (".claude", ".codex", ".gemini")}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


def kill_the_helper(root):
    os.kill(pid := Project.at(root).helper_pid(), signal.SIGKILL)
    until(lambda: not is_alive(pid))


class Agent:
    def __init__(self, name, root, env=None):
        self.name, self.root, self.session = name, root, f"session-{next(_numbers)}"
        self.run_id = f"{name}-{self.session}"
        self.env, self.started_in = env or {}, root
        self._events = _GEMINIS_EVENTS if name == "gemini" else _EVENTS
        self._hooks = json.loads((root / SETTINGS[name]).read_text())["hooks"]

    def start(self, event, payload=None, **fields):
        event = self._events.get(event, event)
        common = {"session_id": self.session, "transcript_path": "", "cwd": str(self.root), "hook_event_name": event}
        hook = subprocess.Popen(
            self._hooks[event][-1]["hooks"][-1]["command"],
            shell=True,
            cwd=self.started_in,
            env={"PATH": os.defpath, **{name: os.environ[name] for name in ("HOME", "XDG_STATE_HOME")}, **self.env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        hook.payload = json.dumps(common | fields) if payload is None else payload
        return hook

    def send(self, event, expect=0, warns=False, **fields):
        hook = self.start(event, **fields)
        output, complaint = hook.communicate(hook.payload, timeout=PATIENCE)
        assert (hook.returncode, "systemMessage" in output) == (expect, warns), output + complaint
        return complaint or output

    def prompt(self, text="Go on."):
        """Returns what the model is told."""
        if not (output := self.send("prompt", prompt=text)):
            return None
        answer = json.loads(output)["hookSpecificOutput"]
        assert answer["hookEventName"] == self._events["prompt"]
        return answer["additionalContext"]

    def call(self, tool, **arguments):
        call_id = {} if self.name == "gemini" else {"tool_use_id": f"toolu_{next(_numbers)}"}
        return {"tool_name": tool, "tool_input": arguments, **call_id}

    def command(self, text, **arguments):
        return self.call("run_shell_command" if self.name == "gemini" else "Bash", command=text, **arguments)

    def writing(self, path, content):
        if self.name == "codex":
            return self.call("apply_patch", command=f"*** Begin Patch\n*** Add File: {path}\n+{content}\n*** End Patch")
        return self.call("write_file" if self.name == "gemini" else "Write", file_path=str(path), content=content)

    def begin(self, call):
        self.send("before", **call)
        return call

    def work(self, call):
        subprocess.run(["bash", "-c", call["tool_input"]["command"]], cwd=self.root, check=True, capture_output=True)

    def end(self, call, **fields):
        self.send("after", **{"tool_response": {}, **call, **fields})

    def shell(self, text):
        self.work(call := self.begin(self.command(text)))
        self.end(call)

    def write(self, path, content):
        call = self.begin(self.writing(path, content))
        (self.root / path).write_text(content)
        self.end(call)

    def turn(self, *commands, prompt="Go on."):
        self.prompt(prompt)
        for text in commands:
            self.shell(text)
        self.send("stop")
