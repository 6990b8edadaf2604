"""How to reach a cluster. These values travel with tasks, and no repr shows a secret."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from bulk_io.errors import UsageError

DEFAULT_PORT = 9043
CQL_PORT = 9042

KeyMaterial = str | os.PathLike[str] | bytes
"""The path of a PEM or PKCS12 file, or its content."""


@dataclass(frozen=True)
class Tls:
    ca: KeyMaterial | None = field(default=None, repr=False)
    """Whom to trust; by default the system's authorities."""
    cert: KeyMaterial | None = field(default=None, repr=False)
    """The client's certificate, for mutual TLS. It may hold the key too."""
    key: KeyMaterial | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    ca_password: str | None = field(default=None, repr=False)
    verify: bool = True

    def __post_init__(self) -> None:
        if self.key and not self.cert:
            raise UsageError("A TLS `key` needs its certificate. Set `cert` too.")


@dataclass(frozen=True)
class Limits:
    """Caps for each node. The rates hold across all processes of one user on one machine."""

    bytes_per_second: float | None = None
    requests_per_second: float | None = None
    connections: int = 16
    """For each process."""
    machines: int = 1
    """How many machines read at once. Each gets an equal share of the rates."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value > 0:
                raise UsageError(f"The limit `{name}` must be above 0, not {value}.")


@dataclass(frozen=True)
class Connection:
    tls: Tls | None = None
    role: str | None = None
    token: str | None = field(default=None, repr=False)
    token_file: str | os.PathLike[str] | None = None
    """Read for each request, so that the token can be rotated."""
    addresses: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The Sidecar of a node, by the node's address or name in the ring."""
    timeout: float = 60.0
    """Seconds of silence after which a request is given up."""
    retries: int = 6
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        if self.token and self.token_file:
            raise UsageError("Set only one of `token` and `token_file`.")
        if self.retries < 0 or not self.timeout > 0:
            raise UsageError("`retries` must be 0 or more, and `timeout` above 0.")


@dataclass(frozen=True)
class CqlLogin:
    """By default the nodes whose Sidecars answer, on the port that they report."""

    hosts: tuple[str, ...] = ()
    port: int | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: Tls | None = None

    def __post_init__(self) -> None:
        if (self.username is None) != (self.password is None):
            raise UsageError("For CQL, set both `username` and `password`, or neither.")


def sidecar_url(text: str, port: int = DEFAULT_PORT, secure: bool = False) -> str:
    """`host`, `host:port` or a URL, in the one form that the client uses."""
    text = text.strip()
    if "@" in text:
        raise UsageError("A Sidecar's URL cannot hold a user or a password. Use `token` or `tls`.")
    if "://" not in text:
        host = bracketed(text) if text.count(":") > 1 else text
        text = f"{'https' if secure else 'http'}://{host}"
    shown = text.partition("?")[0]
    try:
        url = urlsplit(text)
        host, port = url.hostname or "", url.port or port
    except ValueError:
        host = ""
    if not re.fullmatch(r"[\w.:-]+", host, re.ASCII) or url.scheme not in ("http", "https"):
        raise UsageError(f"{shown!r} is not a Sidecar's address. Write it as http://host:9043.")
    if port == CQL_PORT:  # It would wait for a CQL frame until every retry has timed out.
        raise UsageError(f"{shown} names CQL's port. The Sidecar's is {DEFAULT_PORT} by default.")
    if not re.fullmatch(r"(instanceId=\d+)?", url.query):
        raise UsageError(f"{shown}: the only parameter that a Sidecar's URL takes is instanceId.")
    if secure and url.scheme == "http":
        raise UsageError(f"`tls` is set, but {shown} would not use it. Write https://.")
    path = url.path.rstrip("/").removesuffix("/api/v1")
    return f"{url.scheme}://{bracketed(host)}:{port}{path}{'?' * bool(url.query)}{url.query}"


def bracketed(host: str) -> str:
    """A host as it stands before a port."""
    return f"[{host}]" if ":" in host and not host.startswith("[") else host


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
