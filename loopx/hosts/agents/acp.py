"""The `acp` host: any program that speaks the Agent Client Protocol."""

from collections.abc import Mapping

from loopx.hosts.agents.program import addresses_in, check_program, programs_of
from loopx.hosts.base import HostCall, Needs
from loopx.model.host import HostReport, Obstacle
from loopx.model.spec import HostSpec
from loopx.model.text import one_line

KINDS = ("read", "search", "edit", "move", "delete", "execute", "think", "switch_mode", "other")
"""The protocol's kinds of tool that an agent may use by default."""
ALL_KINDS = (*KINDS, "fetch")
SERVICES = {
    "ANTHROPIC": "api.anthropic.com:443",
    "OPENAI": "api.openai.com:443",
    "GEMINI": "generativelanguage.googleapis.com:443",
}
HOW_TO_INSTALL = "Install the agent on the worker's PATH, or correct host.command"
NO_COMMAND = Obstacle("The host has no command", 'Set host.command, such as "opencode acp"')
NO_METER = Obstacle(
    "The turn has a money limit, but an ACP agent reports no reliable cost",
    "Set host.meter = true, or limit turns instead",
)


class AcpHost:
    def check(self, spec: HostSpec, env: Mapping[str, str]) -> Obstacle | None:
        for tool in spec.tools or ():
            if tool not in ALL_KINDS:
                fix = f"In host.tools, choose from {', '.join(ALL_KINDS)}"
                return Obstacle(f'ACP has no kind of tool "{one_line(tool)}"', fix)
        return check_program(spec.command, env, HOW_TO_INSTALL) if spec.command else NO_COMMAND

    def needs(self, spec: HostSpec, env: Mapping[str, str]) -> Needs:
        services = (
            address
            for maker, address in SERVICES.items()
            if f"{maker}_API_KEY" in env and f"{maker}_BASE_URL" not in env
        )
        return Needs(programs_of(spec.command or ()), network=(*services, *addresses_in(env)))

    def run(self, call: HostCall) -> HostReport:
        if not call.spec.command:
            return HostReport(trouble=NO_COMMAND)
        if call.allowance.micros is not None and not call.metered:
            return HostReport(trouble=NO_METER, conversation=call.conversation)
        from loopx.hosts.agents.acp_run import AcpRun  # The SDK takes a second to import.

        kinds = KINDS if call.spec.tools is None else call.spec.tools
        return AcpRun(call, call.spec.command, kinds).start()
