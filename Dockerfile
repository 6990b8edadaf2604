# The last stage serves Dagster's services, runs, Spark executors and the CLI.
# `--target shipper` gives the small image that runs beside Cassandra.
FROM rust:1.95-slim-bookworm AS rust

FROM python:3.11-bookworm AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/kernel/target \
    pip wheel --no-deps --wheel-dir /wheels . \
    && python -m venv /opt/venv

FROM build AS shipper-libraries
# It loads no warehouse, and needs no CQL.
RUN /opt/venv/bin/pip install --no-cache-dir --constraint requirements.lock /wheels/*.whl \
    && /opt/venv/bin/pip uninstall --yes duckdb cassandra-driver pip setuptools

FROM python:3.11-slim-bookworm AS shipper
COPY --from=shipper-libraries /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
USER 999:999
WORKDIR /tmp
CMD ["ringsync", "ship-backups", "--help"]

FROM build AS all-libraries
RUN /opt/venv/bin/pip install --no-cache-dir --constraint requirements.lock \
    "$(echo /wheels/*.whl)[kubernetes,spark,snowflake,iceberg]"

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home ringsync
COPY --from=all-libraries /opt/venv /opt/venv
COPY deploy/entrypoint.sh /usr/local/bin/entrypoint.sh
ENV PATH=/opt/venv/bin:$PATH PYSPARK_PYTHON=/opt/venv/bin/python PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["tini", "--", "entrypoint.sh"]
CMD ["ringsync", "--help"]
