import os

import pytest

# Set before any library is imported; subprocesses inherit them. Tests reach loopback only.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DAGSTER_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    NO_GCE_CHECK="true",
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
    SPARK_LOCAL_IP="127.0.0.1",
)

pytest_plugins = [
    "bulk_io.testing.fixtures",
    "tests.support.backups",
    "tests.support.browser",
    "tests.support.commit_log",
    "tests.support.iceberg",
    "tests.support.copy_fixtures",
    "tests.support.release",
    "tests.support.replicated",
    "tests.support.shop",
    "tests.support.simulated",
    "tests.support.snowflake",
    "tests.support.spark",
    "tests.support.warehouses",
]


def pytest_itemcollected(item):
    """Some tests ask for Snowflake or Spark only as they run, by a parameter."""
    parameters = getattr(item, "callspec", None) and item.callspec.params.values()
    is_named = any(isinstance(value, str) and value == "snowflake" for value in parameters or ())
    if is_named or {"fakesnow_server", "snowflake_settings"} & set(item.fixturenames):
        item.add_marker("fakesnow")
    if any(isinstance(value, str) and value.endswith(" by spark") for value in parameters or ()):
        item.add_marker("spark")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Under `-n 2 --dist loadgroup`, one worker has the JVMs and the other does the rest meanwhile.

    There can be only one sandbox, and its tests mostly wait on one core.
    """
    items[:] = filter(_can_be_configured, items)
    for item in items:
        if any(map(item.get_closest_marker, ("cassandra", "spark"))):
            item.add_marker(pytest.mark.xdist_group("java"))


def _can_be_configured(item):
    """Iceberg refuses `apply: deferred`, and `sql_only` marks what only a SQL warehouse has."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    is_for_sql = given.get("apply") == "deferred" or item.get_closest_marker("sql_only")
    return not (is_for_sql and any(str(value).startswith("iceberg") for value in given.values()))
