"""Every built-in tool that an automation can be granted, by toolset."""

from scheduler.tools import board, findings, knowledge, memory
from scheduler.tools.builtin import AnyBuiltin

TOOLSETS: dict[str, tuple[AnyBuiltin, ...]] = {
    "board": board.TOOLS,
    "findings": findings.TOOLS,
    "knowledge": knowledge.TOOLS,
    "memory": memory.TOOLS,
}
BUILTINS = {builtin.name: builtin for toolset in TOOLSETS.values() for builtin in toolset}
