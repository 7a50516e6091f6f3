"""Specs for a record as a whole, and not one of its features."""

from dataclasses import dataclass

from .base import Spec


@dataclass(frozen=True, repr=False)
class Key(Spec):
    """Where each record came from, as the str `path:offset`."""


@dataclass(frozen=True, repr=False)
class Payload(Spec):
    """Each record's own bytes, for records that are not Examples."""
