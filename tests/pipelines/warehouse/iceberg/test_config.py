import pytest
import yaml
from typer.testing import CliRunner

from bulk_io.errors import UsageError
from pipelines.cli import app
from pipelines.cli.init import _warehouse
from pipelines.config import load_config


@pytest.fixture
def config_of(tmp_path):
    def load(section, table="{name: shop.order, changelog: true}"):
        source = "{sidecar: node, backups: b}"
        text = f"source: {source}\nwarehouse: {{iceberg: {section}}}\ntables: [{table}, 'a.t*']\n"
        (tmp_path / "ringsync.yaml").write_text(text)
        return load_config(tmp_path / "ringsync.yaml")

    return load


@pytest.mark.parametrize(
    "section",
    [
        "{}",
        "{warehouse: lake}",
        "{type: SQL}",
        "{type: sql, uri: 'sqlite:///catalog.db'}",
        "{uri: 'sqlite:///catalog.db', type: sql, warehouse: ./lake/}",
    ],
)
def test_the_embedded_catalog_lies_beside_the_file(config_of, tmp_path, section):
    assert config_of(section).warehouse.iceberg.properties == {
        "type": "sql",
        "uri": f"sqlite:///{tmp_path}/catalog.db",
        "warehouse": f"file://{tmp_path}/lake",
    }


def test_properties_go_to_pyiceberg_and_into_no_message(config_of):
    section = (
        "{catalog: lake, uri: 'http://u:pw/x@rest', warehouse: name, s3: {region: x}, token: tk}"
    )
    warehouse = config_of(section).warehouse
    given = {"uri": "http://u:pw/x@rest", "warehouse": "name", "s3.region": "x", "token": "tk"}
    assert (warehouse.iceberg.catalog, warehouse.iceberg.properties) == ("lake", given)
    assert not any(secret in repr(warehouse) + warehouse.place for secret in ("pw", "tk"))
    assert config_of("{catalog: prod}").warehouse.iceberg.properties == {}


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("", r"write `iceberg: \{\}`"),
        ("{url: 'http://rest'}", "`url` is no setting of the embedded catalog"),
        ("{type: nessie}", "`type` must be one of"),
        ("{uri: 'sqlite://'}", "must name a file"),
        ("{warehouse: 'file://lake'}", "three slashes"),
        ("{warehouse: 'a#b'}", "Avoid"),
        ("{warehouse: 'foo://x'}", "must be a path, or start with"),
        ("{warehouse: 's3://key:s/cret@bucket'}", "takes no credentials"),
        ("lake", "expected keys and values"),
    ],
)
def test_what_cannot_work_is_refused(config_of, section, message):
    with pytest.raises(UsageError, match=message):
        config_of(section)


def test_deferred_is_refused_by_name(config_of):
    with pytest.raises(UsageError, match=r"shop\.o has `apply: deferred`"):
        config_of("{}", "{name: shop.o, apply: deferred}")


@pytest.mark.parametrize(
    ("section", "parts"),
    [
        ("{warehouse: 's3://b/l'}", ["OBJECT_STORE", "URL = 's3://b/l/'", "METADATA_FILE_PATH"]),
        ("{type: glue, glue.id: '7', warehouse: 'gs://b'}", ["ID = '7'", "'gcs://b/'"]),
        (
            """{uri: 'https://u:pw/x@rest?key=pw', warehouse: "o'", credential: 'id:pw'}""",
            ["URI = 'https://rest' CATALOG_NAME = 'o'''", "TABLE_NAME = 'order__changes'"],
        ),
    ],
)
def test_the_sql_for_snowflake(config_of, tmp_path, section, parts):
    config_of(section)
    sql = CliRunner().invoke(app, ["init", "--sql", "-c", tmp_path / "ringsync.yaml"]).stdout
    assert [part for part in parts if part not in sql] == []
    assert 'CREATE ICEBERG TABLE IF NOT EXISTS "CASSANDRA"."SHOP"."ORDER"\n' in sql
    assert "pw" not in sql and not (tmp_path / "catalog.db").exists()


def test_a_place_under_an_unknown_user_is_a_plain_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    section = _warehouse(None, "~nobody-here/lake", "", "")["iceberg"]
    assert section["warehouse"] == f"{tmp_path}/~nobody-here/lake"


def test_dbt_sources_leave_the_quoting_to_the_adapter(config_of, tmp_path):
    config_of("{}")
    file = tmp_path / "ringsync.yaml"
    file.write_text(file.read_text().replace(", 'a.t*'", ""))
    [source] = yaml.safe_load(CliRunner().invoke(app, ["dbt-sources", "-c", file]).stdout)[
        "sources"
    ]
    assert (source["schema"], source.keys() & {"quoting", "database"}) == ("shop", set())
    assert [table["identifier"] for table in source["tables"]] == ["order", "order__changes"]


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("postgresql://u:p/w@h:1/db?password=x", "postgresql://h:1/db"),
        ("postgresql://h/db?user=a@b", "postgresql://h/db"),
        ("https://u:p@w@h/api", "https://h/api"),
        ("https://h/api/@team", "https://h/api/@team"),
        ("sqlite:////home/a@corp/catalog.db", "sqlite:////home/a@corp/catalog.db"),
    ],
)
def test_a_catalog_is_known_by_its_uri_without_credentials(config_of, uri, shown):
    assert config_of(f"{{uri: '{uri}'}}").warehouse.place.split()[2] == shown
