"""An agent and a grader that are shell commands. docs/trial.md has their contract."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from threading import Event
from typing import Literal

from pydantic import Field, JsonValue, field_validator

from ledger.banks.skill_folders import write_skills
from ledger.common.validation import Strict
from ledger.errors import LedgerError
from ledger.guards.credentials import scrubbed, without
from ledger.trial.agents import Exchange, Job, JobResult
from ledger.trial.command_lines import anchored, secrets_in
from ledger.trial.outcomes import BROKEN, outcome_of
from ledger.trial.processes import Ended, Processes, scratch_folder
from ledger.writing.transcripts import Turn, secrets_in_environment

PAUSES = (0.0, 0.2, 1.0, 4.0)
"""The seconds before each new attempt at a run that broke."""
_NOT_FOUND, _USAGE = (126, 127), 2
_MISTYPED = re.compile(r"(?i)usage:|syntax error|can(no|')t open|(unknown|unrecognized|unexpected) (opt|arg)")
_NO_MODULE = re.compile("No module named|Cannot find (module|package)")

Speaker = Literal["agent", "grader"]


class ShellOptions(Strict):
    """`timeout` is in seconds, for the agent and again for the grader."""

    agent: str
    grade: str | None = None
    timeout: float = Field(default=600.0, gt=0)
    jobs: int = Field(default=1, ge=1, le=256)

    @field_validator("agent", "grade")
    @classmethod
    def _is_usable(cls, command: str | None) -> str | None:
        if command is not None and not command.strip():
            raise ValueError("is empty")
        if command and re.search("[\ud800-\udfff]", command):
            raise ValueError("is not UTF-8 text")
        return command


class ShellAgent:
    def __init__(
        self,
        options: ShellOptions,
        hidden: Sequence[Path],
        scratch: Path,
        pool: ThreadPoolExecutor,
        stopping: Event,
    ) -> None:
        self._hidden = {each.resolve() for each in hidden}
        self._options, self._scratch, self._pool, self._stopping = options, scratch, pool, stopping
        self._agent, self._grade = anchored(options.agent), options.grade and anchored(options.grade)
        self._variables = os.environ | {"START_DIR": str(Path.cwd())}
        self._secrets = secrets_in(f"{options.agent};{options.grade}") | secrets_in_environment()
        self._has_scored = False
        self.jobs = options.jobs
        self.terms: dict[str, JsonValue] = without(self._secrets, options.model_dump(exclude={"jobs"}))

    def play(self, exchange: Exchange) -> None:
        waiting = deque(exchange([], self.jobs))
        running: set[Future[JobResult]] = set()
        while waiting or running:
            while waiting and len(running) < self.jobs:
                running.add(self._pool.submit(self._run, waiting.popleft()))
            done, running = wait(running, return_when=FIRST_COMPLETED)
            errors = [error for each in done if (error := each.exception())]
            room = 0 if errors else self.jobs - len(running) - len(waiting)
            waiting += exchange([each.result() for each in done if not each.exception()], room)
            if errors:
                raise errors[0]

    def _run(self, job: Job) -> JobResult:
        result = self._attempt(job)
        for pause in PAUSES:
            if result.outcome or self._stopping.wait(pause):
                break
            result = self._attempt(job)
        self._has_scored |= result.outcome is not None
        return result

    def _attempt(self, job: Job) -> JobResult:
        with (
            TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name,
            closing(Processes(folder := Path(name), self._stopping)) as processes,
        ):
            work, skills, prompt = _prepare(folder, job, self._hidden)
            variables = self._variables | {
                "TASK_ID": job.task.id,
                "SKILLS_DIR": str(skills),
                "SCRATCH_DIR": name,
                "PWD": str(work),
            }
            acted = processes.run(self._agent, work, variables, prompt, self._options.timeout)
            turns = [self._turn("agent", acted, tuple(job.skills))]
            self._require_started("agent", acted, skills)
            if not self._grade or acted.status in (None, BROKEN):
                return JobResult(job, outcome_of(acted, None, job.task.id), turns)

            work.mkdir(parents=True, exist_ok=True)  # the agent may have removed it
            for_grader, prompt = _prepare_grading(folder, job, acted)
            graded = processes.run(self._grade, work, variables | for_grader, prompt, self._options.timeout)
            turns.append(self._turn("grader", graded))
            self._require_started("grader", graded, skills)
            return JobResult(job, outcome_of(acted, graded, job.task.id), turns)

    def _turn(self, speaker: Speaker, ended: Ended, skills: Sequence[str] = ()) -> Turn:
        output, errors = without(self._secrets, [ended.output, ended.errors])
        return Turn(output, (), skills, speaker, errors, _how(ended))

    def _require_started(self, speaker: Speaker, ended: Ended, skills: Path) -> None:
        """Once a run has been scored, or if a skill is what is missing, the fault may be the skills'."""
        if self._has_scored or ended.output or f"{skills}/" in ended.errors:
            return
        is_mistyped = ended.status == _USAGE and _MISTYPED.search(ended.errors)
        # A grader may well import a module that the agent has failed to write.
        lacks_module = speaker == "agent" and ended.status == 1 and _NO_MODULE.search(ended.errors)
        if is_mistyped or lacks_module or ended.status in _NOT_FOUND:
            said = scrubbed(without(self._secrets, ended.errors)).strip()[-400:]
            raise LedgerError(
                f"The {speaker} cannot start: it {_how(ended)}, and said {said!r}. The run was not scored. "
                "It runs in a folder of its own, so name your files from $START_DIR. "
                'If this is a failure of the task, print {"success": false}.'
            )


@contextmanager
def shell_agent(options: ShellOptions, hidden: Sequence[Path]) -> Iterator[ShellAgent]:
    """`hidden` are left out of a task's files, as are sockets and pipes. The end kills all runs under way."""
    if os.name != "posix":
        raise LedgerError("A trial needs a POSIX shell. On Windows, run it in WSL.")
    stopping = Event()
    with scratch_folder() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        try:
            yield ShellAgent(options, hidden, scratch, pool, stopping)
        finally:
            stopping.set()


def _prepare(folder: Path, job: Job, hidden: set[Path]) -> tuple[Path, Path, Path]:
    def left_out(source: str, names: list[str]) -> list[str]:
        paths = (Path(source, name) for name in names)
        return [each.name for each in paths if each in hidden or each.is_socket() or each.is_fifo()]

    work, skills, prompt, files = folder / "work", folder / "skills", folder / "prompt", job.task.files
    work.mkdir()
    if files and files.is_dir():
        shutil.copytree(files, work, symlinks=True, ignore=left_out, dirs_exist_ok=True)
        work.chmod(0o755)
        _relink(files, work)
    elif files:
        shutil.copy(files, work)
    skills.mkdir()
    write_skills([*job.skills.values()], skills)
    prompt.write_bytes(job.task.prompt.encode(errors="replace"))
    return work, skills, prompt


def _relink(files: Path, work: Path) -> None:
    """A link into the task's files leads into their copy, and any other to where it led before."""
    for link in [each for each in work.rglob("*") if each.is_symlink()]:
        target = Path(os.path.realpath(files / link.relative_to(work)))
        if target.is_relative_to(files):
            target = work / target.relative_to(files)
        if Path(os.path.realpath(link)) != target:
            link.unlink()
            link.symlink_to(target)


def _prepare_grading(folder: Path, job: Job, acted: Ended) -> tuple[dict[str, str], Path]:
    """Only now, as a task may hold its answer."""
    own = Path(mkdtemp(dir=folder))
    texts = {"output": acted.output, "task.json": job.task.model_dump_json(), "prompt": job.task.prompt}
    for name, text in texts.items():
        (own / name).write_bytes(text.encode(errors="replace"))
    return {"AGENT_OUTPUT": str(own / "output"), "TASK_FILE": str(own / "task.json")}, own / "prompt"


def _how(ended: Ended) -> str:
    if ended.status is None:
        return "ran out of time"
    return f"was killed by signal {-ended.status}" if ended.status < 0 else f"exited with {ended.status}"
