"""A multi-tenant async service whose tools are methods that hold a connection."""

import asyncio
import sqlite3

from pydantic import BaseModel

import agentguard as ag

guard = ag.Guard("helpdesk", budget=ag.Budget(tool_calls=20, seconds=30))
guard.tool_policy("*", timeout=5)


class Ticket(BaseModel):
    id: int
    title: str


class Tickets:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    @guard.tool(effect="read", retry=2, breaker=True)
    async def find_tickets(self, word: str) -> list[Ticket]:
        """Find the caller's tickets whose title holds a word."""
        run = ag.current_run()
        if run is None or run.principal is None:
            raise ag.Refuse("no one is signed in")
        # The tenant comes from the run. As an argument, the model could choose another.
        query = "SELECT id, title FROM tickets WHERE tenant = ? AND instr(title, ?)"
        rows = self.connection.execute(query, (run.principal.tenant, word))
        return [Ticket(id=id_, title=title) for id_, title in rows]


async def handle(tools: ag.Toolset, user: ag.Principal, session_id: str) -> str:
    async with guard.run(session_id, principal=user):
        result = await tools.adispatch("find_tickets", '{"word": "printer"}')  # a model's call
        return f"{user.tenant}: {result.content}"


async def main() -> None:
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE tickets (id, tenant, title)")
    rows = [(1, "north", "printer jams"), (2, "south", "printer on fire")]
    connection.executemany("INSERT INTO tickets VALUES (?, ?, ?)", rows)
    tools = guard.toolset([Tickets(connection).find_tickets])
    users = [ag.Principal("user-1", tenant) for tenant in ("north", "south")]
    print(*await asyncio.gather(*(handle(tools, user, "chat-1") for user in users)), sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
