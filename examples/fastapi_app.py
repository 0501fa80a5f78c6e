"""A streaming endpoint that logs one verdict a request.

    pip install fastapi uvicorn
    python examples/fastapi_app.py
    curl -N 'http://127.0.0.1:8000/ask?question=refund'

With `CULPABLE_JUDGE` set, the rubric is judged after the response has gone out.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator

import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from culpable import Monitor, agent, rubrics

PAGES = {"refund": "Refunds take 5 working days.", "delivery": "Delivery takes 2 working days."}

app = FastAPI()
monitor = Monitor(background=True)


def finds_a_page(step):
    return bool(step.output)


@agent(checks=[finds_a_page])
async def retrieve(question: str) -> list[str]:
    return [page for topic, page in PAGES.items() if topic in question.lower()]


@agent(role="synthesizer", rubric=rubrics.WRITER)
async def answer(question: str, pages: list[str]) -> AsyncIterator[str]:
    for word in (" ".join(pages) or "I do not know.").split():
        await asyncio.sleep(0.02)
        yield f"{word} "


@app.get("/ask")
async def ask(question: str, conversation: str | None = None) -> StreamingResponse:
    # The run is opened inside the generator, since that goes on after this function has returned.
    async def words() -> AsyncIterator[str]:
        async with monitor.start("ask", input=question, thread=conversation):
            async for word in answer(question, await retrieve(question)):
                yield word

    return StreamingResponse(words(), media_type="text/plain")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
