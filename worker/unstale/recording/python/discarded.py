"""Tells a call that is made for its effect from one that is made for its result."""

import dis
from functools import lru_cache
from types import CodeType, FrameType


def is_discarded(frame: FrameType) -> bool:
    """Whether the frame will drop the result of the call that it is making."""
    return _next_instruction(frame.f_code, frame.f_lasti) == "POP_TOP"


@lru_cache(maxsize=1024)
def _next_instruction(code: CodeType, offset: int) -> str:
    later = (instruction for instruction in dis.get_instructions(code) if instruction.offset > offset)
    return next((instruction.opname for instruction in later), "")
