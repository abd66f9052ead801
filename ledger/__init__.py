from ledger.errors import Halted, LedgerError
from ledger.skills import Level, SkillText, skill_section

__all__ = ["Halted", "LedgerError", "Level", "SkillText", "skill_section"]
