"""What acts on a skill whatever its evidence: screening, operators' standing orders and redaction."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints
from pydantic_core import SchemaError, SchemaValidator, core_schema

from ledger.common.loading import resolve
from ledger.errors import LedgerError
from ledger.guards.credentials import credentials_in

Check = Callable[[Any], str | None]
"""Given a `Candidate`, it returns why to refuse it, or None."""


@cache
def matcher(pattern: str) -> Callable[[str], bool]:
    """pydantic's regular expressions take linear time, so no skill can make a pattern hang."""
    return SchemaValidator(core_schema.str_schema(pattern=f"(?i){pattern}")).isinstance_python


def _usable(pattern: str) -> str:
    try:
        matches = matcher(pattern)
    except SchemaError as error:
        cause = str(error).rpartition("error: ")[2]
        raise ValueError(f"is not a usable regular expression: {cause}") from None
    if matches(""):
        raise ValueError("matches an empty text, so it would refuse every skill")
    if credentials_in(pattern):
        raise ValueError("holds a credential, which is refused without any pattern")
    return pattern


Pattern = Annotated[str, StringConstraints(max_length=1000), AfterValidator(_usable)]


class Guards(BaseModel):
    """The operator's own guards. The run keeps `deny`. `check` is a function, or its "module:name".

    A pattern has no look-around or back-references. If the check raises, the candidate is refused.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    deny: tuple[Pattern, ...] = ()
    check: str | Check | None = None

    def denying(self, patterns: tuple[str, ...]) -> "Guards":
        return self.model_copy(update={"deny": (*patterns, *self.deny)})

    def checker(self) -> Check | None:
        if not isinstance(self.check, str):
            return self.check
        if not callable(check := resolve("check", self.check)):
            raise LedgerError(f"The check {self.check!r} is not a function.")
        return cast(Check, check)


BUILT_IN_ONLY = Guards()
