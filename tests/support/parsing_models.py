"""Target models for the parse() acceptance cases. Plain pydantic v2, default config."""

from datetime import date
from enum import Enum
from typing import Any, Literal

from pydantic import BaseModel


class ToolCall(BaseModel):
    name: str
    arguments: dict[str, Any]


class Decision(BaseModel):
    action: Literal["call_tool", "respond", "stop"]
    reason: str
    confidence: float | None = None
    tool_call: ToolCall | None = None


class Refund(BaseModel):
    order_id: str
    amount: float
    currency: Literal["USD", "EUR", "CNY"]
    notify_customer: bool = False
    note: str | None = None


class Priority(str, Enum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Todo(BaseModel):
    title: str
    due_date: date
    priority: Priority = Priority.MEDIUM
    done: bool = False


class WriteFile(BaseModel):
    path: str
    content: str
    overwrite: bool = False


class Sort(str, Enum):
    RELEVANCE = "relevance"
    NEWEST = "newest"
    PRICE_ASC = "price_asc"
    PRICE_DESC = "price_desc"


class Search(BaseModel):
    query: str
    tags: list[str] = []
    sort: Sort = Sort.RELEVANCE
    max_results: int = 10


class Ping(BaseModel):
    """A tool that takes no arguments."""


class TicketFilter(BaseModel):
    status: Literal["open", "closed", "none"] | None = None
    assignee: str | None = None
    min_votes: int | None = None
    created_after: date | None = None
    include_archived: bool = False


class LineItem(BaseModel):
    sku: str
    quantity: int


class Order(BaseModel):
    customer_id: int
    items: list[LineItem]


MODELS: dict[str, type[BaseModel]] = {
    m.__name__: m for m in (Decision, Refund, Todo, WriteFile, Search, Ping, TicketFilter, Order)
}
