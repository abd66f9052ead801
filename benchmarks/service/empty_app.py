"""FastAPI with the service's bodies and no work: python -m benchmarks.service.empty_app PORT [FILE]

With a FILE, each request flushes one write to it, on a thread.
"""

import asyncio
import os
import sys

import uvicorn
from fastapi import FastAPI

from benchmarks.service.load import skills
from ledger.client import bodies

app = FastAPI()
_SKILLS = [bodies.InjectedSkill(id=f"t{number}", **each) for number, each in enumerate(skills()[:2])]
_PROMPT = "\n".join(f"- {each.title}: {each.principle}" for each in _SKILLS)
_file = os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_APPEND) if len(sys.argv) > 2 else None


def _flush(file: int, text: str) -> None:
    os.write(file, text.encode())
    os.fsync(file)


@app.post("/v1/episodes")
async def start_episode(start: bodies.EpisodeStart) -> bodies.Advice:
    if _file:
        await asyncio.to_thread(_flush, _file, start.task)
    return bodies.Advice(id=start.id, skills=_SKILLS, prompt=_PROMPT, receipt=0)


@app.post("/v1/episodes/{id}/outcome")
async def report(id: str, ending: bodies.EpisodeEnding) -> bodies.EndingStatus:
    if _file:
        await asyncio.to_thread(_flush, _file, id)
    return bodies.EndingStatus(id=id)


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False, server_header=False)
