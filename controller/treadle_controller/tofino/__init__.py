"""A switch's plan in the terms of the TNA programs, and the check of it. See `docs/tofino.md`.

Mechanisms plan for the v1model program. Where Tofino cannot compute what that does, the module of
the same name here works it out beforehand, as more entries.
"""

from treadle_controller.tofino.rules import check
from treadle_controller.tofino.translation import translate

__all__ = ["check", "translate"]
