"""The real Gemini CLI and Codex, each talking to the scripted model, and the tool calls that it can give them."""

import json
import sys
from pathlib import Path

from tests.hooks.end_to_end.scripted_model import PORT
from tests.support.waiting import until

HERE = Path(__file__).parent


class Agent:
    """One conversation. Each prompt starts the CLI again, and resumes it."""

    name: str

    def __init__(self, programs, offline, project):
        self.program, self.offline, self.project = programs / self.name, offline, project
        self._script, self._requests = project.parent / "script", project.parent / "requests"
        self._has_begun = False
        self._settings = offline.home / f".{self.name}"
        self._settings.mkdir()
        self.configure()
        model = offline.start(sys.executable, HERE / "scripted_model.py", self._script, self._requests, cwd=project)
        until(lambda: f":{PORT:X} " in Path(f"/proc/{model.pid}/net/tcp").read_text())

    def connect_to_mail(self):
        """Returns the outbox. Few tests do, since Codex takes two seconds to leave an MCP server."""
        outbox = self.project.parent / "outbox"
        self.add_mcp_server("mail", sys.executable, [str(HERE / "mail_server.py"), str(outbox)])
        return outbox

    def start(self, prompt, *answers):
        """Begin a turn in which the model gives these answers. Each is a call, or a list of calls made at once."""
        self._script.write_text(json.dumps([calls if isinstance(calls, list) else [calls] for calls in answers]))
        self._requests.write_text("")
        options, self._has_begun = self.options(resumes=self._has_begun), True
        return self.offline.start(self.program, *options, prompt, cwd=self.project)

    def turn(self, prompt, *answers):
        process = self.start(prompt, *answers)
        output, _ = process.communicate()
        assert process.returncode == 0 and self._script.read_text() == "[]", output
        return output

    def requests(self):
        """What the model was sent in the last turn."""
        return [json.loads(line) for line in self._requests.read_text().splitlines()]


class Gemini(Agent):
    name = "gemini"

    def configure(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
        }
        (self._settings / "settings.json").write_text(json.dumps(settings))
        (self._settings / "trustedFolders.json").write_text(json.dumps({str(self.project): "TRUST_FOLDER"}))
        self.offline.env |= {
            "GEMINI_API_KEY": "made-up",
            "GOOGLE_GEMINI_BASE_URL": f"http://127.0.0.1:{PORT}",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def add_mcp_server(self, name, command, args):
        path, servers = self._settings / "settings.json", {name: {"command": command, "args": args}}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"mcpServers": servers}))

    def options(self, resumes):
        return ["--model=gemini-2.5-flash", "--yolo", *(["--resume=latest"] if resumes else []), "--prompt"]

    def added_to_prompt(self):
        """What the model got after the words of the last prompt."""
        texts = [part.get("text", "") for part in self.requests()[0]["contents"][-1]["parts"]]
        return "".join(text for text in texts[-1:] if text.startswith("<hook_context>"))

    def shell(self, command, folder="."):
        return _gemini_call("run_shell_command", command=command, dir_path=folder)

    def in_background(self, command):
        return _gemini_call("run_shell_command", command=command, is_background=True)

    def create(self, path, line):
        return _gemini_call("write_file", file_path=path, content=f"{line}\n")

    def replace(self, path, old, new):
        return _gemini_call("replace", file_path=path, old_string=old, new_string=new, instruction="Change the line")

    def send_mail(self, to):
        return _gemini_call("mcp_mail_send", to=to)


class Codex(Agent):
    name = "codex"

    def configure(self):
        (self._settings / "config.toml").write_text(f"""
            model_provider = "scripted"
            model_providers.scripted = {{ name = "scripted", base_url = "http://127.0.0.1:{PORT}/v1" }}
            sandbox_mode = "danger-full-access"  # its sandbox keeps commands from committing
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features = {{ apps = false, plugins = false, daemon_auto_start = false, daemon_updates = false }}
            projects.{json.dumps(str(self.project))}.trust_level = "trusted"
        """)

    def add_mcp_server(self, name, command, args):
        with (self._settings / "config.toml").open("a") as config:
            config.write(f"""
                [mcp_servers.{name}]
                command = {json.dumps(command)}
                args = {json.dumps(args)}
                default_tools_approval_mode = "approve"
            """)

    def options(self, resumes):
        # A user trusts new hooks once, on the interactive /hooks screen.
        return ["exec", "--dangerously-bypass-hook-trust", *(["resume", "--last"] if resumes else [])]

    def added_to_prompt(self):
        """What the model got after the words of the last prompt."""
        last = self.requests()[0]["input"][-1]
        return last["content"][0]["text"] if last["role"] == "developer" else ""

    def shell(self, command, folder="."):
        return _codex_call("exec_command", cmd=command, workdir=folder, yield_time_ms=30_000)

    def in_background(self, command):
        return _codex_call("exec_command", cmd=command, yield_time_ms=250)

    def create(self, path, line):
        return _codex_patch(f"*** Add File: {path}\n+{line}")

    def replace(self, path, old, new):
        return _codex_patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}")

    def send_mail(self, to):
        return _codex_call("send", to=to) | {"namespace": "mcp__mail"}


def patch_of(changes):
    return f"*** Begin Patch\n{changes}\n*** End Patch"


def _gemini_call(name, **arguments):
    return {"name": name, "args": arguments}


def _codex_call(name, **arguments):
    return {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}


def _codex_patch(changes):
    return {"type": "custom_tool_call", "name": "apply_patch", "input": patch_of(changes)}
