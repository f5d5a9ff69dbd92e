"""How the guard reads a model's API, and what it takes to teach it another."""

from agentguard.providers.base import ErrorKind, Provider, needs
from agentguard.providers.events import CallPiece, Event
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.usage import Tokens

__all__ = [
    "CallPiece",
    "CallResult",
    "ErrorKind",
    "Event",
    "Message",
    "Provider",
    "Reply",
    "RequestedCall",
    "Tokens",
    "needs",
]
