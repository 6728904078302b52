"""Whether a tool may need `ctx.deps`, which are not stored with a request for approval."""

import dis
import inspect
import itertools

from shirube.tools import Tool


def may_read_deps(tool: Tool) -> bool:
    """False only if all that the tool does with its context is to read other attributes of it."""
    if not tool._wants_context:
        return False
    if tool._agent:
        tools = (each for agent in tool._agent.spec.involved() for each in agent.tools.values())
        return any(not each._agent and may_read_deps(each) for each in tools)
    function = tool._function
    if function is None:  # An MCP server's, which is given no context.
        return False
    if not inspect.isfunction(function := getattr(function, "__func__", function)):
        return True
    contexts = inspect.signature(function).parameters.keys() - tool.parameters.get("properties", {})
    if hasattr(function, "__wrapped__") or contexts & set(function.__code__.co_cellvars):
        return True
    for load, following in itertools.pairwise(dis.get_instructions(function)):
        names = load.argval if isinstance(load.argval, tuple) else (load.argval,)
        if "LOAD_FAST" in load.opname and (contexts - {"self"}).intersection(names):
            reads_other = following.opname == "LOAD_ATTR" and following.argval != "deps"
            if not reads_other or contexts.intersection(names[:-1]):
                return True
    return False
