"""An adapter for each agent framework, and what it takes to write another.

Each built-in adapter is a module that needs the extra of its name. This one needs no framework.
"""

from agentguard.adapter.adapter import Adapter, AdapterOptions
from agentguard.adapter.replies import FrameworkMessage, FrameworkReply
from agentguard.adapter.requests import PauseRecord, Request
from agentguard.adapter.streams import Preview
from agentguard.adapter.tools import ControlFlow, FrameworkTool, ToolAttempt
from agentguard.engine.handoff import ErrorText
from agentguard.integrations.versions import needing_framework, require_internals
from agentguard.options import needing_extra

__all__ = [
    "Adapter",
    "AdapterOptions",
    "ControlFlow",
    "ErrorText",
    "FrameworkMessage",
    "FrameworkReply",
    "FrameworkTool",
    "PauseRecord",
    "Preview",
    "Request",
    "ToolAttempt",
    "needing_extra",
    "needing_framework",
    "require_internals",
]
