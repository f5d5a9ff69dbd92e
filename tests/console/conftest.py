import asyncio
import shutil
from html.parser import HTMLParser

import httpx
import pytest

import agentguard as ag
from agentguard.audit.reader import Filter, open_log
from agentguard.console.access import Access
from agentguard.console.app import create_console
from agentguard.console.sources import Sources
from agentguard.stores.urls import open_store

ORIGIN = "http://127.0.0.1:8421"


class Page(HTMLParser):
    """What a reader sees of a response, and its tags, links and forms."""

    def __init__(self, response):
        super().__init__()
        self.response, self.status = response, response.status_code
        self.tags, self.links, self.forms, self._words = [], [], [], []
        self.feed(response.text)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, given := dict(attributes)))
        if tag == "a":
            self.links.append(given["href"])
        elif tag == "form":
            self.forms.append((given["action"], {}))
        elif tag == "input" and given.get("type") == "hidden":
            self.forms[-1][1][given["name"]] = given["value"]
        elif "formaction" in given:
            self.forms.append((given["formaction"], self.forms[-1][1]))
        if tag in ("dd", "td", "li", "small", "p", "div", "pre"):
            self._words.append(" ")

    def handle_data(self, data):
        self._words.append(data)

    def form(self, action, **fields):
        """The hidden fields of the first form that has this action and these values."""
        return next(f for a, f in self.forms if a == action and fields.items() <= f.items())

    def links_to(self, start):
        return [link for link in self.links if link.startswith(start)]

    @property
    def actions(self):
        return {action for action, _ in self.forms}


class Person(httpx.BaseTransport):
    """Uses a console in this process as a browser would, with cookies of their own."""

    def __init__(self, app, name="lead", address="127.0.0.1"):
        self.app, self.name = app, name
        self._asgi = httpx.ASGITransport(app, client=(address, 50_000))
        self.client = httpx.Client(transport=self, base_url=ORIGIN, follow_redirects=True)

    def handle_request(self, request):
        async def send():
            response = await self._asgi.handle_async_request(request)
            content = await response.aread()
            return httpx.Response(response.status_code, headers=response.headers, content=content)

        return asyncio.run(send())

    def open(self, path, **options):
        return Page(self.client.get(path, **options))

    def send(self, action, form, headers=None, **typed):
        headers = {"origin": ORIGIN} if headers is None else headers
        data = form | {"by": self.name} | typed
        return Page(self.client.post(action, data=data, headers=headers))

    def press(self, path, action, **typed):
        return self.send(action, self.open(path).form(action), **typed)

    def colleague(self, name, **options):
        return Person(self.app, name, **options)


class Shop:
    """An agent on a store and a log of its own."""

    def __init__(self, store, db, name="support", **options):
        self.store, self.db, self.refunds = store, db, []
        options = {"capture_content": True} | options
        self.guard = guard = ag.Guard(name, store=store, audit=db, **options)

        @guard.tool(effect="read", breaker=ag.Breaker(2, 3600), retry=ag.Retry(1, wait=0))
        def get_order(order_id: int) -> str:
            if order_id < 0:
                raise ConnectionError("the warehouse is down")
            return "shipped"

        @guard.tool(risk="dangerous")
        def refund(order_id: int, note: object = "") -> str:
            self.refunds.append(order_id)
            return "refunded"

        @guard.tool(once=True, budget=ag.Budget(tool_calls=2, per="day", scope="tenant"))
        def send_coupon(order_id: int) -> str:
            if order_id < 0:
                raise ConnectionError
            return "sent"

        self.tools = guard.toolset([get_order, refund, send_coupon])

    def ask(self, *calls, question="Where is it?", session="s1", tenant="north", then=None):
        """One run that makes the calls. Gives their results, and keeps the run as ``last``."""

        def answer(question: str):
            results = [self.tools.dispatch(*call) for call in calls]
            if then is not None:
                raise then
            return results

        try:
            with self.guard.run(session, principal=ag.Principal("user-1", tenant)) as self.last:
                return self.guard.input(answer, max_chars=10**7)(question)
        except Exception as error:
            if error is not then:
                raise
        finally:
            assert self.guard.flush()

    def wants_refund(self, note="", order_id=7, **options):
        calls = ("get_order", {"order_id": 7}), ("refund", {"order_id": order_id, "note": note})
        return self.ask(*calls, **options)[-1]

    def events(self):
        with open_log(self.db) as log:
            return [(e["action"], e["by"], e["reason"]) for e in log.events(Filter(), 100)][::-1]


@pytest.fixture
def make_shop(tmp_path):
    def make(store=f"sqlite:///{tmp_path}/store.db", db=str(tmp_path / "audit.db"), **options):
        return Shop(store, db, **options)

    return make


@pytest.fixture
def shop(make_shop):
    return make_shop()


@pytest.fixture
def console():
    """Makes a console, and gives a person who uses it."""

    def make(store=None, db=None, guard=None, **access):
        sources = Sources(store and open_store(store), db, guard)
        return Person(create_console(sources, Access(**access)))

    return make


@pytest.fixture
def lead(console, shop):
    shop.guard.pending_approvals()  # which makes the store's file
    return console(shop.store, shop.db, "support")


@pytest.fixture
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=chromium, args=quiet))
        browser.close()
