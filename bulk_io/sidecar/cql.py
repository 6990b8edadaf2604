"""CQL, for the metadata that the Sidecar lacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from cassandra import AuthenticationFailed, DriverException, Unauthorized, UnresolvableContactPoints
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import (
    EXEC_PROFILE_DEFAULT,
    Cluster,
    ExecutionProfile,
    NoHostAvailable,
    Session,
)
from cassandra.policies import WhiteListRoundRobinPolicy
from cassandra.protocol import ErrorMessage

from bulk_io.errors import SourceError, SourceUnavailableError
from bulk_io.schema.names import TableName
from bulk_io.sidecar.settings import CqlLogin, bracketed
from bulk_io.sidecar.tls import ssl_context

_HOSTS_TRIED = 3


@contextmanager
def connect(
    endpoints: Sequence[tuple[str, int]], login: CqlLogin, timeout: float
) -> Iterator[Session]:
    """A session on the first of `endpoints` that answers, and on no other node."""
    failures = []
    for host, port in endpoints[:_HOSTS_TRIED]:
        address = f"{bracketed(host)}:{port}"
        try:
            session = _session(host, port, login, timeout)
        except (NoHostAvailable, UnresolvableContactPoints, OSError) as error:
            cause = next(iter(getattr(error, "errors", {}).values()), error)
            _raise_if_lasting(address, login, cause)
            failures.append(f"{address} ({_brief(cause)})")
            continue
        try:
            yield session
        except Unauthorized as error:
            reason = str(error).rpartition("message=")[2].strip('"')
            raise SourceError(f"CQL at {address}: {reason}. Grant it to that role.") from None
        except (DriverException, NoHostAvailable, ErrorMessage) as error:
            raise SourceUnavailableError(f"CQL at {address} failed: {_brief(error)}.") from error
        finally:
            session.cluster.shutdown()
        return
    raise SourceUnavailableError(
        f"CQL did not answer at {', '.join(failures)}. Check `cql.hosts`, `cql.port` and `cql.tls`."
    )


def table_history(session: Session, table: TableName) -> tuple[UUID | None, dict[str, int]]:
    """The table's id, and when each column was last dropped, in microseconds."""

    def rows(columns: str, source: str, name_column: str = "table_name") -> list[Any]:
        where = f"WHERE keyspace_name = %s AND {name_column} = %s"
        query = f"SELECT {columns} FROM system_schema.{source} {where}"
        return list(session.execute(query, (table.keyspace, table.table)))

    ids = rows("id", "tables") or rows("id", "views", "view_name")
    drops = rows("column_name, toUnixTimestamp(dropped_time)", "dropped_columns")
    return ids[0].id if ids else None, {name: millis * 1000 for name, millis in drops}


def _session(host: str, port: int, login: CqlLogin, timeout: float) -> Session:
    """One host for each Cluster, since the driver checks certificates against a single name."""
    profile = ExecutionProfile(WhiteListRoundRobinPolicy([host]), request_timeout=timeout)
    cluster = Cluster(
        [host],
        port,
        auth_provider=PlainTextAuthProvider(login.username, login.password)
        if login.username
        else None,
        ssl_context=ssl_context(login.tls) if login.tls else None,
        ssl_options={"server_hostname": host} if login.tls else None,
        protocol_version=4,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        connect_timeout=min(timeout, 20),
        control_connection_timeout=timeout,
        idle_heartbeat_interval=0,
        schema_metadata_enabled=False,
        token_metadata_enabled=False,
        schema_event_refresh_window=-1,
        topology_event_refresh_window=-1,
        monitor_reporting_enabled=False,
    )
    try:
        return cluster.connect()
    except BaseException:
        cluster.shutdown()
        raise


def _raise_if_lasting(address: str, login: CqlLogin, cause: BaseException) -> None:
    if isinstance(cause, AuthenticationFailed):
        what = (
            f"refused the login of {login.username}. Check"
            if login.username
            else "asks for a login. Set"
        )
        raise SourceError(f"CQL at {address} {what} `cql.username` and `cql.password`.") from None
    if "CERTIFICATE_VERIFY_FAILED" in str(cause):
        raise SourceError(
            f"CQL at {address}: its certificate is not trusted. Set `cql.tls.ca` to its "
            "authority, and `cql.hosts` to names in the certificates."
        ) from None


def _brief(error: BaseException) -> str:
    return (str(error).rpartition("Last error: ")[2] or type(error).__name__)[:200].rstrip(".")
