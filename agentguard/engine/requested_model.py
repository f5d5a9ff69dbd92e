"""Which model a decision was asked to use."""

from agentguard.engine.call import Call

MODEL_PARAMETERS = ("model", "modelId", "model_id")


def requested_model(call: Call) -> str | None:
    """The model that the call's arguments name, or else their defaults."""
    declared = call.origin.target.parameters.declared if call.origin.target else {}
    for name in MODEL_PARAMETERS:
        default = declared[name].default if name in declared else None
        if isinstance(model := call.arguments.get(name, default), str):
            return model
    return None
