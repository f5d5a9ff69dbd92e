"""A batch job that wants nothing from the guard but typed output."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import Any

from openai import OpenAI
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

import agentguard as ag
from agentguard.testing import ScriptedServer

guard = ag.Guard("extractor")


class Invoice(BaseModel):
    number: str
    total: float
    due: date


@guard.decision(Invoice, retry=2)
def extract(client: OpenAI, prompt: str) -> ChatCompletion:
    return client.chat.completions.create(
        model="scripted", messages=[{"role": "user", "content": prompt}]
    )


def extract_all(client: OpenAI, documents: list[str]) -> list[Invoice | None]:
    def one(document: str) -> Invoice | None:
        try:
            return extract(client, f"Extract the invoice as JSON.\n{document}")
        except ag.ContractError:
            return None

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(one, documents))


def scripted_model(request: dict[str, Any]) -> str:
    prompt = request["messages"][0]["content"]
    if "A-1" in prompt:
        return '```json\n{"number": "A-1", "total": "1,249.50", "due": "2027年1月15日"}\n```'
    if "B-2" in prompt:  # 02/03 could be either month, so the model is asked again
        due = "2027-03-02" if "YYYY-MM-DD" in prompt else "02/03/2027"
        return f'{{"number": "B-2", "total": 80, "due": "{due}"}}'
    return "That is not an invoice."


if __name__ == "__main__":
    with ScriptedServer(scripted_model) as server:
        model = OpenAI(base_url=server.url, api_key="unused", max_retries=0)
        print(*extract_all(model, ["Invoice A-1 …", "Invoice B-2 …", "A recipe"]), sep="\n")
