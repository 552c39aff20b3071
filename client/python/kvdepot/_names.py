"""What sequences are called."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["handoff", "prefix", "conversation"]


@dataclass(frozen=True)
class Name:
    """With a model's identity, it names a sequence.

    Attributes:
        ttl: Seconds that it lasts unused. None keeps what it has, or gives its kind's default.
    """

    kind: Kind
    id: str | bytes
    ttl: float | None = field(default=None, compare=False)


def handoff(id: str | bytes, *, ttl: float | None = None) -> Name:
    """A request on its way from prefill to decode. Pinned, for 10 minutes by default."""
    return Name("handoff", id, ttl)


def prefix(id: str | bytes, *, ttl: float | None = None) -> Name:
    """A system prompt or the like. Pinned, until it has gone unused for a day by default."""
    return Name("prefix", id, ttl)


def conversation(id: str | bytes, *, ttl: float | None = None) -> Name:
    """A chat, which keeps its tokens for a day. Its KV is pinned only while it is in use."""
    return Name("conversation", id, ttl)
