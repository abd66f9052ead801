"""What every table of a config has in common."""

from operator import not_

from pydantic import BeforeValidator, ConfigDict, Field

from ledger.common.validation import Strict

OMITTED_IF_OFF = Field(exclude_if=not_)
"""Records and hashes name such a key only where it is used, so those from before it existed still hold."""

FALSE_IS_ABSENT = BeforeValidator(lambda value: None if value is False else value)
"""TOML has no null, so `false` takes back what a config has inherited."""


class ConfigSection(Strict):
    # A refused value may be a key pasted in the wrong place, so errors do not repeat it.
    model_config = ConfigDict(hide_input_in_errors=True)
