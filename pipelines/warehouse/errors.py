"""How a warehouse call can fail."""

from typing import Self

from bulk_io.errors import RingsyncError, TransientError


class WarehouseError(RingsyncError):
    """The warehouse refused a statement or a sign-in. Nothing was committed."""


class WarehouseUnavailableError(WarehouseError, TransientError):
    """The warehouse did not answer, or is locked. Nothing was committed."""


class FenceLostError(RingsyncError):
    """The ledger or the table changed after this run read it. This run committed nothing."""


class HeldError(RingsyncError):
    """The sync looks like an accident. It loads nothing until a person allows it."""


class SettingsChangedError(RingsyncError):
    """The settings or the transform are not those that the rows were staged under."""


class OutcomeUnknownError(TransientError):
    """COMMIT was sent, and neither its answer nor the ledger says that it took effect.

    Keep whatever either outcome needs, such as both snapshots. The next run reads the ledger.
    """

    @classmethod
    def of(cls, source: str, cause: Exception) -> Self:
        return cls(
            f"{source}: COMMIT got no good answer, and the ledger does not show it so far. "
            "The table is whole either way. Run the sync again; it goes on from the ledger.\n"
            f"  {cause}"
        )


class NewerLedgerError(RingsyncError):
    """The ledger was written by a later release of ringsync."""
