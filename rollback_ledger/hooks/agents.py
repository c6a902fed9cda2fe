"""What differs between the coding agents: their events, their tools and their settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from rollback_ledger.hooks.client import DEADLINE_SECONDS, SETTINGS_FILES

_TIMEOUT_SECONDS = DEADLINE_SECONDS + 10


class Moment(Enum):
    SESSION_STARTED = auto()
    PROMPTED = auto()
    BEFORE_CALL = auto()
    AFTER_CALL = auto()
    CALL_REFUSED = auto()
    BATCH_ENDED = auto()
    TURN_ENDED = auto()
    SESSION_ENDED = auto()


@dataclass(frozen=True)
class Agent:
    name: str
    title: str
    events: Mapping[str, Moment]
    shell: str
    edit_tools: tuple[str, ...]
    harmless_tools: tuple[str, ...]
    """Globs over the built-in tools that only read, or change only the agent's own state."""
    timeout: int
    """In the agent's own unit."""
    after_installing: str

    @property
    def settings_file(self) -> str:
        return SETTINGS_FILES[self.name]

    def event_for(self, moment: Moment) -> str:
        return next(event for event, each in self.events.items() if each is moment)


_SESSION = {"SessionStart": Moment.SESSION_STARTED, "SessionEnd": Moment.SESSION_ENDED}
_CLAUDE_CODE_AND_CODEX = {
    **_SESSION,
    "UserPromptSubmit": Moment.PROMPTED,
    "PreToolUse": Moment.BEFORE_CALL,
    "PostToolUse": Moment.AFTER_CALL,
    "Stop": Moment.TURN_ENDED,
    "SubagentStop": Moment.TURN_ENDED,
}

CLAUDE_CODE = Agent(
    name="claude-code",
    title="Claude Code",
    events={
        **_CLAUDE_CODE_AND_CODEX,
        "PostToolUseFailure": Moment.AFTER_CALL,
        "PermissionDenied": Moment.CALL_REFUSED,
        "PostToolBatch": Moment.BATCH_ENDED,
        "StopFailure": Moment.TURN_ENDED,
    },
    shell="Bash",
    edit_tools=("Edit", "MultiEdit", "Write", "NotebookEdit"),
    harmless_tools=(
        *("Read", "Glob", "Grep", "LS", "LSP", "NotebookRead", "WebFetch", "WebSearch", "ToolSearch", "Skill"),
        *("Agent", "Task", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TaskOutput", "TaskStop", "SendMessage"),
        *("TodoRead", "TodoWrite", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "StructuredOutput"),
        *("BashOutput", "KillShell", "SlashCommand", "CronList", "ListMcpResources*", "ReadMcpResource*"),
    ),
    timeout=_TIMEOUT_SECONDS,
    after_installing="Start Claude Code in this folder, or start it again.",
)

CODEX = Agent(
    name="codex",
    title="Codex",
    events={**_CLAUDE_CODE_AND_CODEX, "Interrupt": Moment.TURN_ENDED},
    shell="Bash",
    edit_tools=("apply_patch",),
    harmless_tools=(
        *("view_image", "web_search", "tool_search", "update_plan", "list_mcp_resource*", "read_mcp_resource"),
        *("clockcurr_time", "clocksleep", "list_agent_models", "send_message_to_user_async", "request_user_input*"),
        *("collaboration*", "spawn_agent", "wait_agent", "close_agent", "resume_agent", "send_input"),
    ),
    timeout=_TIMEOUT_SECONDS,
    after_installing="Start Codex and trust the new hooks under /hooks. Until then it skips them, and does not say so.",
)

GEMINI = Agent(
    name="gemini",
    title="Gemini CLI",
    events={
        **_SESSION,
        "BeforeAgent": Moment.PROMPTED,
        "BeforeTool": Moment.BEFORE_CALL,
        "AfterTool": Moment.AFTER_CALL,
        "AfterAgent": Moment.TURN_ENDED,
    },
    shell="run_shell_command",
    edit_tools=("write_file", "replace"),
    harmless_tools=(
        *("read_file", "read_many_files", "list_directory", "glob", "grep_search", "search_file_content"),
        *("web_fetch", "google_web_search", "get_internal_docs", "list_mcp_resources", "read_mcp_resource"),
        *("list_background_processes", "read_background_output", "take_snapshot", "tracker_*", "write_todos"),
        *("update_topic", "enter_plan_mode", "exit_plan_mode", "activate_skill", "ask_user"),
        *("invoke_agent", "complete_task", "codebase_investigator"),
    ),
    timeout=_TIMEOUT_SECONDS * 1000,
    after_installing="Start Gemini CLI in this very folder, and trust it. In a subfolder it does not load the hooks.",
)

AGENTS = {agent.name: agent for agent in (CLAUDE_CODE, CODEX, GEMINI)}
