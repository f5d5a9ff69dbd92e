"""Whether there is anything to test: variables, packages, services and the suite's own code."""

import asyncio
import os
from collections.abc import Awaitable, Iterator
from importlib import metadata
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from packaging.requirements import Requirement

from agentguard.errors import ConfigError
from agentguard.gate.bench import Bench
from agentguard.gate.functions import FunctionTarget
from agentguard.gate.hooks import complaint_in
from agentguard.gate.importing import with_place
from agentguard.gate.results import Finding, Stage
from agentguard.gate.services import ServiceTarget, expanded, require_url, why_unreachable
from agentguard.gate.suite import Suite
from agentguard.gate.users_code import Late
from agentguard.testing.spending import load_prices
from agentguard.testing.trajectory import Who

SECONDS = 5.0


def prepare(bench: Bench) -> dict[str, str | None]:
    """The checks that need no event loop, each with its problem if it has one."""
    suite = bench.suite
    bench.progress.begin("environment", None)
    found = {f"env {name}": None if os.environ.get(name) else "it is not set" for name in suite.env}
    found |= {f"package {each}": _package(Requirement(each)) for each in suite.packages}
    found |= {f"case {suite.cases[index].title}": why for index, why in suite.problems()}
    if any(found.values()):  # an import may well need them
        return found
    if suite.target is not None and (problem := _import_problem(bench, suite.target)):
        return found | {"target": problem}
    for path in _functions(suite):
        if problem := _import_problem(bench, path):
            found[f"function {path}"] = problem
    return found


async def check_environment(bench: Bench, found: dict[str, str | None]) -> Stage:
    if not any(found.values()):
        if any(len(case.script[1]) > 1 for case in bench.suite.cases):
            load_prices()  # or it would happen between two turns, on the case's time
        found["target"] = _open_target(bench)
        if _is_judged(bench.suite):
            found["judge"] = _open_judge(bench)
    if not any(found.values()):
        waits = dict(_reachable(bench))
        outcomes = await asyncio.gather(*map(_within_limit, waits.values()))
        found |= zip(waits, outcomes, strict=True)
    failures = [Finding(f"{name}: {why}") for name, why in found.items() if why]
    checks = [{"check": name, "problem": why} for name, why in found.items()]
    summary = f"{len(found) - len(failures)} of {len(found)} checks hold"
    return Stage("environment", summary, failures, {"checks": checks})


def _package(wanted: Requirement) -> str | None:
    try:
        version = metadata.version(wanted.name)
    except metadata.PackageNotFoundError:
        return "it is not installed"
    return None if wanted.specifier.contains(version, True) else f"{version} is installed"


def _import_problem(bench: Bench, path: str) -> str | None:
    try:
        bench.code.find(path)
    except ConfigError as error:
        return str(error)
    return None


def _open_target(bench: Bench) -> str | None:
    suite = bench.suite
    try:
        if suite.service is not None:
            bench.target = ServiceTarget(suite.service)
        else:
            bench.target = FunctionTarget(bench.code.find(suite.target or ""), bench.code)
    except ConfigError as error:
        return str(error)
    return None


def _is_judged(suite: Suite) -> bool:
    return any(each.rubric for case in suite.cases for each in case.expectations)


def _open_judge(bench: Bench) -> str | None:
    try:
        _ = bench.rubrics
    except ConfigError as error:
        return str(error)
    return None


def _functions(suite: Suite) -> list[str]:
    paths: list[Any] = [*suite.probes, suite.reference_exists]
    paths += [suite.similarity and suite.similarity.function]
    paths += [each and each.take for each in (suite.snapshot, *(c.snapshot for c in suite.cases))]
    paths += [hook for c in suite.cases for hook in (c.setup, c.teardown, c.assert_state)]
    paths += [each.assert_answer for case in suite.cases for each in case.expectations]
    if suite.judge and not suite.judge.offline and _is_judged(suite):
        paths.append(suite.judge.function)
    return [path for path in dict.fromkeys(paths) if isinstance(path, str)]


def _reachable(bench: Bench) -> Iterator[tuple[str, Awaitable[Any]]]:
    if isinstance(target := bench.target, ServiceTarget):
        yield (
            "health",
            _get(target.health, target.headers) if target.health else _connect(target.url),
        )
        if target.has_token:
            yield "trial middleware", _greet(target)
            principals = {str(c.principal): c.principal for c in bench.suite.cases if c.principal}
            if principals:
                yield "principals", _principals(target, [*principals.values()])
    for url in dict.fromkeys(bench.suite.dependencies):
        yield f"dependency {url}", _dependency(url)
    for path in dict.fromkeys(bench.suite.probes):
        yield f"probe {path}", _probe(bench, path)


async def _within_limit(check: Awaitable[str | None]) -> str | None:
    try:
        async with asyncio.timeout(SECONDS):
            return await check
    except (TimeoutError, Late):
        return f"no answer within {SECONDS:g} s"
    except (ConfigError, ValueError) as error:
        return str(error)
    except aiohttp.ClientError as error:
        return why_unreachable(error)


async def _dependency(written: str) -> str | None:
    url = expanded(written)
    return await (_get(url, {}) if url.startswith(("http:", "https:")) else _connect(url))


async def _get(url: str, headers: dict[str, str]) -> str | None:
    async with (
        aiohttp.ClientSession() as http,
        http.get(require_url(url), headers=headers, allow_redirects=False) as response,
    ):
        return None if response.status < 400 else f"it answered HTTP {response.status}"


async def _connect(url: str) -> str | None:
    parts = urlsplit(url)
    port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    if not (parts.hostname and port):
        return "write it as a URL with a host and a port"
    try:
        _, writer = await asyncio.open_connection(parts.hostname, port)
    except OSError as error:
        return f"cannot connect to {parts.hostname}:{port} ({type(error).__name__})"
    writer.close()
    return None


async def _greet(target: ServiceTarget) -> None:
    await target.greet()


async def _principals(target: ServiceTarget, principals: list[Who]) -> str | None:
    for who in principals:
        try:
            await target.require_principal(who)
        except ConfigError as error:
            return f"{who}: {error}"
    return None


async def _probe(bench: Bench, path: str) -> str | None:
    try:
        return complaint_in(await bench.code.hook(path, SECONDS + 1))
    except Exception as error:
        return f"it raised {with_place(error)}"
