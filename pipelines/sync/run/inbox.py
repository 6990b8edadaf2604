"""Lets the tables with `changelog: every_write` share the decoding of commit log segments.

Whichever syncs first decodes for all, and leaves each other table its events, under that table's
own privacy rules. A table that finds none decodes for itself, so losing these files loses no event.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from uuid import uuid4

from pydantic import BaseModel

from bulk_io.commitlog import LogProgress
from pipelines.sync.run.lease import Lease
from pipelines.sync.run.staging import Folder, TableStaging, Written

_SECONDS_FOR_ANOTHER_TABLE = 600

_SUBSCRIPTION, _COMMITTED = "subscription.json", "committed.json"
_DELIVERY = "delivery-"


class Subscription(BaseModel):
    """What another table's sync must know to stage this one's events."""

    settings: str
    """A digest of all that shapes them."""
    table_id: str
    held_columns: tuple[str, ...]
    drop_times: dict[str, int]
    forms: Mapping[str, tuple[int | None, bool]]


class Stretch(BaseModel):
    """The events of a part of one node's commit log."""

    node: str
    start: LogProgress
    end: LogProgress
    loss: str | None
    files: list[Written]

    def continues(self, progress: LogProgress) -> bool:
        is_further = progress.is_within(self.end) and not self.end.is_within(progress)
        return is_further and self.start.is_within(progress)


class _Delivery(BaseModel):
    settings: str
    stretches: list[Stretch]


class _Committed(BaseModel):
    progress: Mapping[str, LogProgress]


class Inbox:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def subscription(self) -> Subscription | None:
        return self.folder.read_json(_SUBSCRIPTION, Subscription)

    def subscribe(self, subscription: Subscription) -> None:
        """What was staged under other settings goes at once: it may now be private."""
        before = self.subscription()
        if before and before.settings != subscription.settings:
            self.empty()
        if before != subscription:
            self.folder.create()
            self.folder.write(_SUBSCRIPTION, subscription.model_dump_json().encode())

    def deliver(self, settings: str, stretches: list[Stretch]) -> None:
        delivery = _Delivery(settings=settings, stretches=stretches)
        self.folder.write(f"{_DELIVERY}{uuid4().hex}.json", delivery.model_dump_json().encode())

    def stretches(self, settings: str) -> list[Stretch]:
        """Those whose files are all there."""
        names = set(self.folder.names())
        return [
            stretch
            for delivery in self._deliveries(names).values()
            for stretch in (delivery.stretches if delivery.settings == settings else ())
            if names.issuperset(file.name for file in stretch.files)
        ]

    def committed(self) -> Mapping[str, LogProgress]:
        found = self.folder.read_json(_COMMITTED, _Committed)
        return found.progress if found else {}

    def commit(self, progress: Mapping[str, LogProgress]) -> None:
        """Deletes what the ledger has passed. Nothing may be delivered meanwhile."""
        self.folder.create()
        self.folder.write(_COMMITTED, _Committed(progress=progress).model_dump_json().encode())
        names, kept = self.folder.names(), {_SUBSCRIPTION, _COMMITTED}
        for name, delivery in self._deliveries(names).items():
            for each in delivery.stretches:
                if each.node in progress and not each.end.is_within(progress[each.node]):
                    kept |= {name, *(file.name for file in each.files)}
        for name in set(names) - kept:
            self.folder.delete(name)

    def empty(self) -> None:
        for name in set(self.folder.names()) - {_SUBSCRIPTION, _COMMITTED}:
            self.folder.delete(name)

    def _deliveries(self, names: Iterable[str]) -> dict[str, _Delivery]:
        found = {n: self.folder.read_json(n, _Delivery) for n in names if n.startswith(_DELIVERY)}
        return {name: delivery for name, delivery in found.items() if delivery}


def decoding_turn(
    staging: TableStaging, wait: float = _SECONDS_FOR_ANOTHER_TABLE
) -> AbstractContextManager[object]:
    """Held while segments are decoded for several tables, and while an inbox is cleared."""
    lease = Lease(TableStaging(staging.root, "The commit log", "commit-log"), uuid4().hex)
    return lease.held(wait)
