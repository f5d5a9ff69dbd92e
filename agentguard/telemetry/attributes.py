"""Attributes that spans and metrics share."""

from typing import Any

from agentguard.violation import Violation


def present(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def violation_attributes(violation: Violation) -> dict[str, Any]:
    return present(
        {
            "agentguard.rule": violation.rule,
            "agentguard.layer": violation.layer,
            "agentguard.kind": violation.kind,
            "agentguard.action": violation.action,
            "agentguard.target": violation.target,
            "agentguard.enforced": violation.enforced,
            "agentguard.version": violation.version,
            "agentguard.field": violation.field,
            "agentguard.repair": violation.repair,
        }
    )
