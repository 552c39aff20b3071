"""Waiting for a load that an engine can neither do without nor give up."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from kvdepot._native import SlotsHeld

_T = TypeVar("_T")
_log = logging.getLogger("kvdepot")


def patiently(wait: Callable[..., _T], *arguments: Any) -> _T:
    """A pass cannot go on, or be given up, while the daemon may still write to its memory."""
    while True:
        try:
            return wait(*arguments)
        except SlotsHeld:
            _log.warning("waiting for a stalled kvdepot daemon to answer or to exit")
