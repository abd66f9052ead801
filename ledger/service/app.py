"""The routes."""

from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST

from ledger.client import bodies
from ledger.common.batching import unwrapped
from ledger.common.validation import described
from ledger.errors import Conflict, Halted, LedgerError, NoSuchEpisode
from ledger.guards.credentials import scrubbed
from ledger.service.access import AccessControl, Tokens, refusal
from ledger.service.limits import Overloaded
from ledger.service.metrics import ServiceMetrics
from ledger.service.operating import ReportPage, act
from ledger.service.served import ServedLedger
from ledger.service.service import Failed, Service
from ledger.writing.waiting_proposals import TooManyProposals

_STATUSES = {
    NoSuchEpisode: 404,
    Conflict: 409,
    Overloaded: 429,
    TooManyProposals: 429,
    Failed: 500,
    Halted: 503,
    LedgerError: 422,
}
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "model": bodies.Problem,
        "description": "Refused, and nothing was written. A 429 may be retried.",
    },
    422: {"model": bodies.Problem, "description": "The request is not valid."},
    503: {
        "model": bodies.Problem,
        "description": "Busy, standing by or halted. Send the same request again.",
    },
}
_Id = Annotated[bodies.Id, Path()]


def application(service: Service, tokens: Tokens) -> FastAPI:
    app = FastAPI(
        title="skill-ledger",
        version=version("skill-ledger"),
        description="Every request is safe to repeat. Send the token as `Authorization: Bearer TOKEN`.",
        lifespan=lambda _: service.running(),
        responses=_PROBLEMS,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    metrics = ServiceMetrics()
    _add_episodes(app.router, service)
    _add_library(app.router, service)
    _add_monitoring(app.router, service, metrics)
    app.add_exception_handler(LedgerError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_middleware(AccessControl, tokens=tokens, metrics=metrics)
    return app


def _add_episodes(routes: APIRouter, service: Service) -> None:
    @routes.post("/v1/episodes")
    async def start_episode(start: bodies.EpisodeStart) -> bodies.Advice:
        """Begin an episode, and get the skills for its task."""
        return (await service.start(start))[0]

    @routes.post("/v1/episodes/{id:path}/outcome", response_model_exclude_none=True)
    async def report(id: _Id, ending: bodies.EpisodeEnding) -> bodies.EndingStatus:
        """Record an episode's outcome, or give it up. Send it whole, as a different one gets a 409."""
        unwrapped(*await service.report([(id, ending)]))
        return bodies.EndingStatus(id=id)

    @routes.post("/v1/outcomes", response_model_exclude_none=True)
    async def report_all(endings: bodies.Endings) -> bodies.EndingStatuses:
        """Record several outcomes. Each is taken or refused on its own."""
        results = await service.report([(each.id, each) for each in endings.outcomes])
        recorded = [
            bodies.EndingStatus(id=each.id, **_problem(result) if isinstance(result, Exception) else {})
            for each, result in zip(endings.outcomes, results, strict=True)
        ]
        return bodies.EndingStatuses(outcomes=recorded)

    @routes.post("/v1/episodes/{id:path}/turns")
    async def take_turn(id: _Id, turn: bodies.TurnRequest) -> bodies.Advice:
        """Get an episode's skills for its next action: those for its task, and the step-level ones."""
        return await service.go_on(id, turn)

    @routes.post("/v1/episodes/{id:path}/choices")
    async def choose(id: _Id, choice: bodies.ChoiceRequest) -> bodies.Advice:
        """Of the skills that the agent picked itself, get those that chance lets through."""
        return await service.go_on(id, choice)

    @routes.post("/v1/groups")
    async def start_group(start: bodies.GroupStart) -> bodies.GroupAdvice:
        """Begin several episodes of one task. Their ids are the group's, a slash and a number."""
        return bodies.GroupAdvice(episodes=await service.start(start))


def _add_library(routes: APIRouter, service: Service) -> None:
    page = ReportPage()

    @routes.post("/v1/steps")
    async def close_step(closing: bodies.CloseRequest | None = None) -> bodies.Closed:
        """Close the open step now, if anything has happened in it."""
        return await service.call(ServedLedger.close_now, closing.step if closing else None)

    @routes.post("/v1/proposals")
    async def propose(proposal: bodies.Proposal) -> bodies.Proposed:
        """Propose a skill. It is considered when the step closes."""
        return bodies.Proposed(waiting=await service.call(ServedLedger.propose_one, proposal))

    @routes.get("/v1/skills")
    async def skills() -> bodies.SkillList:
        """The skills in the library, with their verdicts."""
        return await service.call(ServedLedger.skills)

    @routes.post("/v1/acts")
    async def operate(body: bodies.Act) -> bodies.Acted:
        """Quarantine, release, approve, redact, deny or allow. It needs the operator's token."""
        return await service.call(act, body)

    @routes.get("/v1/report", response_class=HTMLResponse)
    async def report_page() -> HTMLResponse:
        """The page that `replay report` writes."""
        return HTMLResponse(await page.of(service.ledger), headers={"Cache-Control": "no-store"})


def _add_monitoring(routes: APIRouter, service: Service, metrics: ServiceMetrics) -> None:
    def watch(name: str, meaning: str) -> None:
        metrics.watch(name, meaning, lambda: getattr(service.ledger, name) if service.is_ready else 0)

    metrics.watch("ready", "1 if this instance is the run's writer", lambda: service.is_ready)
    watch("step", "The last closed step")
    watch("open_episodes", "The episodes that do not count yet")

    @routes.get("/health")
    async def health() -> dict[str, bool]:
        """The process answers."""
        return {"alive": True}

    @routes.get("/ready")
    async def ready() -> dict[str, bool]:
        """This instance is the run's writer. One that stands by gives 503."""
        if not service.is_ready:
            raise Halted("This instance is not the run's writer now. Its log says why.")
        return {"ready": True}

    @routes.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Metrics in Prometheus's text format."""
        return Response(metrics.as_text(), media_type=CONTENT_TYPE_LATEST)


async def _refuse(request: Request, error: Exception) -> Response:
    return refusal(**_problem(error))


def _problem(error: Exception) -> dict[str, Any]:
    """A refusal never repeats the request's texts, which may hold a key."""
    if isinstance(error, RequestValidationError):
        problems = [each | {"loc": each["loc"][1:]} for each in error.errors()]
        is_json = problems[0]["type"] != "json_invalid"
        detail = scrubbed(described(problems)) if is_json else "The body is not valid JSON."
        return {"status": 422, "detail": _printable(detail)}
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    return {"status": status, "detail": _printable(str(error))}


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()
