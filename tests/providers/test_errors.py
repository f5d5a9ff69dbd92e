"""What each provider's errors are taken for, bare and inside a framework's wrapper."""

import pytest
from helpers import foreign

from agentguard.providers.registry import BUILT_IN
from agentguard.runtime import failures


def api(status, said="", code=None, package="openai", **more):
    body = {"message": said, "code": code, **more}
    error = foreign(package, "APIError", status_code=status, body=body)
    error.args = (said,)
    return error


def aws(code, said="", status=None, operation="Converse"):
    response = {"Error": {"Code": code, "Message": said}}
    if status:
        response["ResponseMetadata"] = {"HTTPStatusCode": status}
    return foreign("botocore", "ClientError", response=response, operation_name=operation)


def google(code, said="", **more):
    error = foreign("google", "APIError", code=code, details={"error": more})
    error.args = (said,)
    return error


def wrapped(error, **attributes):
    wrapper = foreign("framework", "ModelError", **attributes)
    wrapper.__cause__ = error
    return wrapper


ALIBABA_LONG = "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 99]"
ALIBABA_BUSY = "Allocated quota exceeded, please increase your quota limit."
ERRORS = {
    "transient": {
        "429": api(429),
        "Alibaba, per minute": api(429, ALIBABA_BUSY, "insufficient_quota"),
        "Gemini, per minute": google(
            429, "You exceeded your current quota, please check your plan"
        ),
        "Cohere, per minute": api(429, "limited to 20 API calls / minute", package="cohere"),
        "Bedrock": aws("ThrottlingException", "Too many tokens, please wait.", 429),
        "Bedrock, not ready": aws("ModelNotReadyException", status=429),
        "Bedrock, in a stream": aws("modelStreamErrorException"),
        "Ollama, in a stream": foreign("ollama", "ResponseError", error="EOF", status_code=-1),
        "botocore, no connection": foreign("botocore", "HTTPClientError"),
        "LangChain": foreign("langchain_core", "ModelTimeoutError", is_retryable=True),
        "Pydantic AI": foreign("pydantic_ai", "ModelConnectionError"),
    },
    "quota": {
        "OpenAI": api(429, "You exceeded your current quota", "insufficient_quota"),
        "DeepSeek": api(402, "Insufficient Balance"),
        "Anthropic": api(400, "Your credit balance is too low", package="anthropic"),
        "Alibaba": api(400, "Access denied", "Arrearage"),
        "Alibaba, free tier": api(429, "Free allocated quota exceeded."),
        "Moonshot": api(403, "Your account is not active", type="exceeded_current_quota_error"),
        "Moonshot, relayed": api(429, "Your account is suspended due to insufficient balance"),
        "Z.ai": api(429, "Insufficient balance or no resource package. Please recharge.", "1113"),
        "Z.ai, in Chinese": api(429, "余额不足或无可用资源包,请充值。", "1113"),
        "Gemini": google(429, "Your prepayment credits are depleted."),
        "Bedrock": aws("ThrottlingException", "Too many tokens per day, please wait.", 429),
        "Cohere": api(429, "limited to 1000 API calls / month", package="cohere"),
        "Pydantic AI": foreign("pydantic_ai", "ModelQuotaExceededError"),
    },
    "overflow": {
        "Alibaba": api(400, ALIBABA_LONG, "invalid_parameter_error"),
        "Alibaba, in a stream": api(None, ALIBABA_LONG, "invalid_parameter_error"),
        "Moonshot": api(400, "Invalid request: Your request exceeded model token limit: 99"),
        "Z.ai": api(400, "Prompt exceeds max length", "1261"),
        "Gemini": google(400, "The input token count (99) exceeds the maximum number of tokens"),
        "Bedrock, in a stream": aws(
            "validationException", "Input is too long", None, "ConverseStream"
        ),
        "Cohere": api(400, "too many tokens: total number of tokens", package="cohere"),
        "Ollama": foreign("ollama", "ResponseError", error="exceeded max context length"),
        "LangChain": foreign("langchain_core", "ContextOverflowError"),
    },
    "request": {
        "400": api(400),
        "400 that claims to be retryable": wrapped(api(400), is_retryable=True),
        "a shop's 402": api(402, "Insufficient balance", package="payments"),
        "Gemini": google(400, "Invalid argument."),
        "Bedrock, in a stream": aws("validationException", "A field is blank."),
        "another AWS service": aws("ValidationException", "The key is too long", 400, "PutItem"),
        "LangChain": foreign("langchain_core", "ModelNotFoundError", is_retryable=False),
    },
}
CASES = [
    pytest.param(k, e, id=f"{k}: {name}") for k, of in ERRORS.items() for name, e in of.items()
]


@pytest.mark.parametrize(("kind", "error"), CASES)
def test_an_error_is_taken_for_the_same_inside_a_wrapper(kind, error):
    for each in (error, wrapped(error), wrapped(wrapped(error))):
        judged = {
            "transient": failures.is_transient(each, BUILT_IN.read_error),
            "quota": failures.is_spent_quota(each, BUILT_IN.read_error),
            "overflow": failures.is_context_overflow(each, BUILT_IN.read_error),
        }
        assert {name for name, is_so in judged.items() if is_so} == {kind} - {"request"}
        counts = kind in ("transient", "quota") and failures.status_of(error) != 400
        assert failures.is_dependency_fault(each, BUILT_IN.read_error) == counts


def test_a_400_that_is_retried_still_opens_no_breaker():
    error = aws("ThrottlingException", status=400, operation="PutItem")
    assert failures.is_transient(error, BUILT_IN.read_error)
    assert not failures.is_dependency_fault(error, BUILT_IN.read_error)


def test_an_error_that_was_only_being_handled_is_no_cause():
    error = ValueError()
    error.__context__ = api(429)
    assert not failures.is_transient(error)


def test_a_circle_of_causes_ends():
    error = wrapped(None)
    error.__cause__ = wrapped(error)
    assert not failures.is_transient(error)


@pytest.mark.parametrize(("delay", "seconds"), [("7s", 7), ("0.5s", 0.5), ("soon", None)])
def test_googles_wait_is_in_the_details(delay, seconds):
    error = google(429, details=[{"links": []}, {"retryDelay": delay}])
    assert failures.retry_after(wrapped(error), now=0) == seconds
