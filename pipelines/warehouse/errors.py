"""How a warehouse call can fail."""

from bulk_io.errors import RingsyncError, TransientError


class WarehouseError(RingsyncError):
    """The warehouse refused a statement or a sign-in. Nothing was committed."""


class WarehouseUnavailableError(WarehouseError, TransientError):
    """The warehouse did not answer, or is locked. Nothing was committed."""


class FenceLostError(RingsyncError):
    """Another run advanced the ledger after this one read it. This run committed nothing."""


class OutcomeUnknownError(TransientError):
    """COMMIT was sent, and neither its answer nor the ledger says that it took effect.

    Keep whatever either outcome needs, such as both snapshots. The next run reads the ledger.
    """


class NewerLedgerError(RingsyncError):
    """The ledger was written by a later release of ringsync."""
