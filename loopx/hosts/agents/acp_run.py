"""One turn of an ACP agent, on the protocol's official SDK.

The runner starts and supervises the program, from the turn's thread. The SDK runs on an event
loop in a second thread. LoopX offers the agent no file or terminal calls, so whatever the agent
does, it does in its own processes, inside the sandbox.
"""

import asyncio
import json
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import acp
from acp import schema
from acp.client.connection import ClientSideConnection
from pydantic import ValidationError

from loopx.hosts.agents.answer import answer_in, answer_schema
from loopx.hosts.agents.program import with_arguments
from loopx.hosts.agents.refusals import obstructed, refusal
from loopx.hosts.agents.run import AgentRun
from loopx.hosts.base import HostCall
from loopx.model.budget import Usage
from loopx.model.host import HostReport
from loopx.model.limits import RESULT_BYTES
from loopx.model.process import Ending, Finished
from loopx.model.spec import Command
from loopx.model.text import one_line
from loopx.model.units import DOLLAR
from loopx.process.environment import program_of, redact

LOG_IN = (
    "Log in to the agent as the worker's user, or name its key in host.env."
    " In a sandbox, add the folder of its login to sandbox.write"
)
_AUTH_REQUIRED = -32000
_CHANGES_FILES = ("edit", "move", "delete")
_HTTP_STATUS = re.compile(r"""(?:Error|status|code)["':\s]+([45]\d\d)\b""", re.IGNORECASE)
_MOST_USD = 1_000_000

Message = dict[str, Any]
Session = schema.NewSessionResponse | schema.LoadSessionResponse | schema.ResumeSessionResponse


class _Wire:
    """The SDK's transport: a pipe to the program, and the messages that the runner has read."""

    def __init__(self, loop: asyncio.AbstractEventLoop, pipe: asyncio.WriteTransport) -> None:
        self._loop, self._pipe = loop, pipe
        self._inbox = asyncio.Queue[Message | None]()

    def deliver(self, message: Message | None) -> None:
        """Hand over a message, or None for the end. Waiting for the loop holds back a flood."""
        asyncio.run_coroutine_threadsafe(self._put(message), self._loop).result()

    async def _put(self, message: Message | None) -> None:
        if not self._pipe.is_closing() or self._inbox.empty() or message is None:
            self._inbox.put_nowait(message)

    async def receive(self) -> Message | None:
        return await self._inbox.get()

    async def send(self, message: Message) -> None:
        if not self._pipe.is_closing():
            self._pipe.write(f"{json.dumps(message)}\n".encode())

    async def close(self) -> None:
        if not self._pipe.is_closing():
            self._pipe.abort()


@contextmanager
def _event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="loopx-acp", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class AcpRun(AgentRun):
    how_to_install = "Install the agent on the worker's PATH, or correct host.command"

    def __init__(self, call: HostCall, program: Command, kinds: Sequence[str]) -> None:
        super().__init__(call, call.env)
        self.name = one_line(os.path.basename(program_of(program) or "The agent"), 60)
        self._program, self._kinds = program, kinds
        self._error: HostReport | None = None
        self._is_prompted = False
        self._said = ""
        """The message that the agent is writing, or its last."""
        self._tool_calls: dict[str, schema.ToolCallStart] = {}
        self._tokens = self._total_micros = 0

    def start(self) -> HostReport:
        args = self.call.spec.args
        command = with_arguments(self._program, *args) if args else self._program
        reading, writing = os.pipe()
        with open(reading, "rb"), open(writing, "wb", 0) as pipe, _event_loop() as loop:
            opening = loop.connect_write_pipe(asyncio.Protocol, pipe)
            self._wire = _Wire(loop, asyncio.run_coroutine_threadsafe(opening, loop).result()[0])
            talk = asyncio.run_coroutine_threadsafe(self._talk(), loop)
            try:
                finished = self.supervise(command, stdin=reading)
            finally:
                self._wire.deliver(None)
                talk.result()
        # How the program takes the end of its input says nothing about the turn.
        return self.report(finished if self.answer is None else Finished(Ending.EXITED, 0))

    def on_event(self, data: dict[str, object]) -> None:
        self._wire.deliver(data)

    def usage(self) -> Usage:
        """Return what the agent has reported. A cost is the whole session's, in most agents."""
        new = self._total_micros - self.earlier_total.micros
        return Usage(self._tokens, new if new >= 0 else self._total_micros)

    def error_report(self) -> HostReport | None:
        return self._error

    async def _talk(self) -> None:
        agent = acp.connect_to_agent(cast(acp.Client, self), self._wire)
        try:
            session = await self._open_session(agent)
            self._error = await self._choose_model(agent, session) or await self._prompt(agent)
        except acp.RequestError as error:
            self._error = self._refused(error)
        except ValidationError as error:
            self._error = self.failed(f"does not follow the Agent Client Protocol: {error}")
        except ConnectionError:
            self._error = self._hung_up()
        finally:
            self.log(self._said)
            self.expect_exit()
            await agent.close()  # The end of its input tells the program to exit.

    async def _open_session(self, agent: ClientSideConnection) -> Session:
        hello = await agent.initialize(acp.PROTOCOL_VERSION)
        self.version = one_line(hello.agent_info.version, 40) if hello.agent_info else self.name
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            problem = f"it speaks version {hello.protocol_version} of the protocol"
            raise acp.RequestError.invalid_request({"details": problem})
        can = hello.agent_capabilities or schema.AgentCapabilities()
        resumes = can.session_capabilities and can.session_capabilities.resume is not None
        cwd, known = str(self.call.workspace), self.call.conversation
        for offered, reopen in (
            (resumes, agent.resume_session),
            (can.load_session, agent.load_session),
        ):
            if not (known and offered):
                continue
            # This machine may not have it, and some agents offer a way that they lack.
            with suppress(acp.RequestError):
                session: Session = await reopen(cwd=cwd, session_id=known.id, mcp_servers=[])
                self.resumed, self.conversation_id = known, known.id
                return session
        new = await agent.new_session(cwd)
        self.conversation_id = new.session_id
        return new

    async def _choose_model(self, agent: ClientSideConnection, at: Session) -> HostReport | None:
        if not (model := self.call.spec.model):
            return None
        offered = []
        for setting in at.config_options or ():
            if isinstance(setting, schema.SessionConfigOptionSelect) and (
                "model" in (setting.category, setting.id)
            ):
                for choice in (c for o in setting.options for c in getattr(o, "options", [o])):
                    if model in (choice.value, choice.name):
                        await agent.set_config_option(
                            setting.id, self.conversation_id, choice.value
                        )
                        return None
                    offered.append(choice.name)
        choices = f"Set host.model to one of {one_line(', '.join(offered), 300)}, or remove"
        fix = f"{choices if offered else 'Remove'} host.model and give the model in host.args"
        return obstructed(f'{self.name} does not offer the model "{model}"', fix)

    async def _prompt(self, agent: ClientSideConnection) -> HostReport | None:
        shape = json.dumps(answer_schema(self.call.request, strict=False))
        text = (
            f"{self.call.request['prompt']}\n\nEnd your last message with your result:"
            f" one JSON object of this schema, with nothing after it.\n{shape}\n"
        )
        self._is_prompted = True
        response = await agent.prompt(
            self.conversation_id, [schema.TextContentBlock(type="text", text=text)]
        )
        self.is_ending = True
        self._tokens = max(self._tokens, response.usage.total_tokens if response.usage else 0)
        match response.stop_reason:
            case "end_turn":
                self.answer = answer_in(self._said)
            case "max_tokens" | "max_turn_requests":
                self.answer = {"status": "progress", "summary": self._said}
            case reason:
                return self.failed(f"ended its turn with the reason {reason}: {self._said}")
        return None

    def _refused(self, error: acp.RequestError) -> HostReport:
        message = f"{error} {json.dumps(error.data) if error.data else ''}".strip()
        found = _HTTP_STATUS.search(message)
        status = int(found[1]) if found else error.code if error.code >= 400 else None
        problem = f"{self.name}: {message}"
        status = 401 if error.code == _AUTH_REQUIRED else status
        if report := refusal(problem, status=status, kind="", resets_at=None, log_in=LOG_IN):
            return report
        if self._is_prompted:
            return self.failed(f"failed: {message}")
        return obstructed(problem, "Correct the agent's settings, host.command or host.args")

    def _hung_up(self) -> HostReport:
        report = self.failed("exited before the end of its turn")
        if self._is_prompted:
            return report
        fix = "Make host.command start the agent in its ACP mode, such as `opencode acp`"
        return obstructed(
            report.failure.replace("the end of its turn", "it took the prompt", 1), fix
        )

    # The SDK calls these two, for the agent's requests and notifications.

    async def request_permission(
        self, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        """Allow the kinds of tool in `host.tools`, but no change outside the workspace."""
        start = self._tool_calls.get(tool_call.tool_call_id) or tool_call
        kind, why = tool_call.kind or start.kind or "other", ""
        places = (place.path for place in tool_call.locations or start.locations or ())
        if kind not in self._kinds:
            why = f'host.tools does not have "{kind}"'
        elif kind in _CHANGES_FILES and not all(map(self._is_in_workspace, places)):
            why = "it is outside the workspace"
        title = tool_call.title or start.title or kind
        if start is tool_call:  # Some agents ask in place of announcing the call.
            self._begin_call(title)
        if why:
            self.denied(title, why)
        # An answer for once comes first: the agent may keep the other in the user's settings.
        wanted = ("reject_once",) if why else ("allow_once", "allow_always")
        for option in (o for name in wanted for o in options if o.kind == name):
            chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
            return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def session_update(self, update: object, **_: Any) -> None:
        if not self._is_prompted:
            return  # A loaded conversation is played back first.
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._said = (self._said + text)[-RESULT_BYTES:]
                match update.field_meta:
                    case {"usage": {"totalTokens": int(tokens)}}:  # Qwen Code, for each response.
                        self._tokens += max(tokens, 0)
            case schema.ToolCallStart():
                self._tool_calls[update.tool_call_id] = update
                self._begin_call(update.title)
            case schema.ToolCallProgress(status="completed" | "failed"):
                self._tool_calls.pop(update.tool_call_id, None)
                self._end_message()
                for part in update.content or ():
                    self.log_output(getattr(getattr(part, "content", None), "text", ""))
            case schema.UsageUpdate(cost=schema.Cost(currency="USD", amount=usd)):
                if 0 <= usd < _MOST_USD:
                    self._total_micros = max(self._total_micros, round(usd * DOLLAR))

    def _begin_call(self, title: str) -> None:
        self._end_message()
        self.log(f"> {one_line(redact(title), 400)}")

    def _end_message(self) -> None:
        self.log(self._said)
        self._said = ""

    def _is_in_workspace(self, path: str) -> bool:
        workspace = os.path.realpath(self.call.workspace)
        place = os.path.realpath(os.path.join(workspace, path))
        return os.path.commonpath([workspace, place]) == workspace
