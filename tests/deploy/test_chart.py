"""The chart is rendered and checked offline. Nothing here talks to Kubernetes."""

import os
import re
import shutil
import subprocess
from unittest.mock import MagicMock

import pytest
import typer
import yaml
from kubernetes_validate import validate

from pipelines.config import load_config
from pipelines.sync.metrics import SyncMetrics
from tests.deploy.kubernetes_api import Api
from tests.support.shared import ROOT

CHART = ROOT / "deploy" / "helm"
AWS = yaml.safe_load((CHART / "examples" / "aws.yaml").read_text())
SMALL = {
    "config": {
        "source": {"sidecar": "http://cassandra:9043"},
        "warehouse": {"duckdb": "/data/warehouse.duckdb"},
        "staging": "/data/staging",
        "tables": ["shop.orders"],
    },
    "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    "image": {"pullSecrets": ["registry"]},
    "spark": {"executors": 0},
    "webserver": {"readOnly": True},
    "networkPolicy": {"webserverFrom": [{"podSelector": {"matchLabels": {"app": "proxy"}}}]},
}
KUBERNETES = "1.35"


@pytest.fixture(scope="module")
def helm():
    path = shutil.which("helm", path=f"{ROOT / '.tools' / 'bin'}{os.pathsep}{os.environ['PATH']}")
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "helm is missing; run deploy/install-helm"
        )

    def run(*arguments, values):
        return subprocess.run(
            [path, *arguments, "--namespace=data", f"--kube-version={KUBERNETES}", "--values=-"],
            input=yaml.safe_dump(values),
            env={**os.environ, "KUBECONFIG": os.devnull},
            capture_output=True,
            text=True,
        )

    return run


def render(helm, values, release="sync"):
    result = helm("template", release, CHART, values=values)
    assert result.returncode == 0, result.stderr
    return {(m["kind"], m["metadata"]["name"]): m for m in yaml.safe_load_all(result.stdout) if m}


@pytest.fixture(scope="module", params=[AWS, SMALL], ids=["aws", "small"])
def values(request):
    return request.param


@pytest.fixture(scope="module")
def manifests(helm, values):
    return render(helm, values)


@pytest.fixture
def settings(manifests, tmp_path, monkeypatch):
    """The ConfigMap as a directory, under the variables that a pod has."""
    for name, text in manifests["ConfigMap", "sync-config"]["data"].items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("POD_IP", "127.0.0.1")
    monkeypatch.setenv("POD_NAME", "dagster-run-1")
    monkeypatch.setenv("SNOWFLAKE_ACCOUNT", "example")
    monkeypatch.setenv("DAGSTER_PG_PASSWORD", "secret")
    return tmp_path


@pytest.fixture
def run_job(settings, monkeypatch):
    """The Job that Dagster's own launcher makes of the rendered dagster.yaml."""
    from dagster import DagsterRun
    from dagster._core.instance.ref import InstanceRef
    from dagster_k8s.job import construct_dagster_k8s_job
    from kubernetes.client import ApiClient

    monkeypatch.setattr("kubernetes.config.load_incluster_config", MagicMock())
    loaded = InstanceRef.from_dir(str(settings)).run_launcher
    context = loaded.get_container_context_for_run(DagsterRun("sync"))
    job = construct_dagster_k8s_job(
        context.get_k8s_job_config(None, loaded),
        args=["dagster", "api", "execute_run"],
        job_name="dagster-run-1",
        user_defined_k8s_config=context.run_k8s_config,
    )
    assert context.namespace == "data"
    return ApiClient().sanitize_for_serialization(job)


@pytest.fixture
def pods(manifests, settings, run_job):
    """Every kind of pod that a release starts, by component."""
    templates = [
        m["spec"]["template"] for m in manifests.values() if "template" in m.get("spec", {})
    ]
    templates += [run_job["spec"]["template"], executor_template(settings)]
    return {t["metadata"]["labels"]["app.kubernetes.io/component"]: t for t in templates}


def executor_template(settings):
    return yaml.safe_load((settings / "executor.yaml").read_text())


@pytest.mark.parametrize("given", [{}, AWS, SMALL], ids=["defaults", "aws", "small"])
def test_the_chart_passes_a_strict_lint(helm, given):
    result = helm("lint", "--strict", CHART, values=given)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_manifest_is_strictly_valid(manifests, settings, run_job):
    for manifest in [*manifests.values(), run_job, executor_template(settings)]:
        validate(manifest, KUBERNETES, strict=True)
    run_job["spec"]["template"]["spec"]["tolerationz"] = []
    with pytest.raises(Exception, match="tolerationz"):
        validate(run_job, KUBERNETES, strict=True)


def test_ringsync_loads_its_rendered_configuration(settings, values):
    config = load_config(settings / "ringsync.yaml")
    assert config.tables[0].name == "shop.orders"
    if values is SMALL:
        assert config.spark == {}
    else:
        assert config.warehouse.snowflake.account == "example"
        assert config.spark["spark.kubernetes.driver.pod.name"] == "dagster-run-1"
        assert config.spark["spark.executor.instances"] == "4"
        assert config.spark["spark.eventLog.dir"] == "file:///var/log/spark"


def test_dagster_loads_its_rendered_settings(settings, values):
    from dagster._config import process_config
    from dagster._core.instance.config import dagster_instance_config
    from dagster._core.workspace.load import location_origins_from_yaml_paths
    from dagster_postgres import DagsterPostgresStorage
    from dagster_postgres.utils import pg_url_from_config

    loaded, _ = dagster_instance_config(str(settings))
    for section, shipped in yaml.safe_load((ROOT / "dagster.yaml").read_text()).items():
        assert loaded[section] == shipped
    storage = process_config(DagsterPostgresStorage.config_type(), loaded["storage"]["postgres"])
    host = AWS["postgresql"]["host"] if values is AWS else "sync-postgresql"
    assert f"dagster:secret@{host}:5432/dagster?sslmode=" in pg_url_from_config(storage.value)
    (origin,) = location_origins_from_yaml_paths([str(settings / "workspace.yaml")])
    assert (origin.host, origin.port) == ("sync-code", 4000)


def test_pods_are_confined_and_refer_to_what_exists(manifests, pods, values):
    own = {"shipper", "metrics"} if values is AWS else {"postgresql"}
    assert pods.keys() == {"webserver", "daemon", "code", "run", "executor"} | own
    for component, pod in pods.items():
        spec = pod["spec"]
        (container,) = spec["containers"]
        assert spec["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["securityContext"]["allowPrivilegeEscalation"] is False
        assert component == "executor" or container["resources"]["limits"]["memory"]
        assert component in ("executor", "run", "shipper") or container["livenessProbe"]
        assert spec["automountServiceAccountToken"] == (component in ("webserver", "daemon", "run"))
        if component != "postgresql":
            assert ("ServiceAccount", spec["serviceAccountName"]) in manifests
        volumes = {volume["name"] for volume in spec["volumes"]} | {"data"}
        assert {mount["name"] for mount in container["volumeMounts"]} <= volumes
    labels = [pod["metadata"]["labels"].items() for pod in pods.values()]
    for (kind, _), manifest in manifests.items():
        if kind == "Service":
            assert sum(manifest["spec"]["selector"].items() <= each for each in labels) == 1
        if kind == "NetworkPolicy" and manifest["metadata"]["name"] == "sync-internal":
            peers = manifest["spec"]["ingress"][0]["from"][0]["podSelector"]["matchLabels"]
            assert all(peers.items() <= each for each in labels)


def test_terminate_ends_the_run_s_pod(manifests, settings, run_job, monkeypatch):
    from dagster import DagsterInstance, DagsterRunStatus
    from dagster._core.instance.ref import InstanceRef
    from dagster._core.launcher import WorkerStatus
    from dagster._core.test_utils import create_run_for_test
    from kubernetes.client import Configuration

    with DagsterInstance.ephemeral() as instance:
        run = create_run_for_test(instance, status=DagsterRunStatus.STARTED)
        run_job["metadata"]["name"] = f"dagster-run-{run.run_id}"
        api = Api(manifests["Role", "sync-dagster"]["rules"], run_job)
        with api.served() as url:
            monkeypatch.setattr(Configuration, "get_default_copy", lambda: Configuration(url))
            launcher = InstanceRef.from_dir(str(settings)).run_launcher
            launcher.register_instance(instance)
            assert launcher.check_run_worker_health(run).status == WorkerStatus.RUNNING
            terminated = launcher.terminate(run.run_id)
    assert api.refused == []
    assert terminated
    assert api.objects == {"jobs": {}, "pods": {}}


def test_only_the_pipeline_gets_its_secrets(manifests, pods, values):
    assert not any(kind == "Secret" for kind, _ in manifests)
    for secret in ("ringsync-env", "snowflake-key") if values is AWS else ():
        holders = {name for name, pod in pods.items() if secret in str(pod)}
        assert holders == {"code", "run", "executor", "metrics"}


def test_every_command_line_parses(pods, settings):
    from dagster._cli import cli as dagster
    from dagster._daemon.cli import cli as daemon
    from dagster_webserver.cli import dagster_webserver

    from pipelines.cli import app

    programs = {
        "dagster": dagster,
        "dagster-daemon": daemon,
        "dagster-webserver": dagster_webserver,
        "ringsync": typer.main.get_command(app),
    }
    for component in pods.keys() - {"run", "executor", "postgresql"}:
        program, *arguments = pods[component]["spec"]["containers"][0]["args"]
        command = programs[program]
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        arguments = [argument.replace("/etc/ringsync", str(settings)) for argument in arguments]
        parsed = command.make_context(program, arguments).params
        if component == "shipper":
            assert list(parsed["tables"]) == ["shop.orders", "shop.tenant_*"]
            assert parsed["to"] == AWS["config"]["source"]["backups"]


def test_a_long_release_name_gives_valid_distinct_names(helm):
    long, short = render(helm, AWS, "r" * 53), render(helm, AWS)
    assert len(long) == len(short)
    assert all(len(name) <= 52 for _, name in long)


def with_config(**changes):
    return {**SMALL, "config": {**SMALL["config"], **changes}}


def test_spark_may_refer_to_secrets(helm):
    spark = {
        "spark.hadoop.fs.s3a.secret.key": "${S3_KEY}",
        "spark.kubernetes.executor.secretKeyRef.AWS_SECRET_ACCESS_KEY": "aws:key",
    }
    rendered = render(helm, with_config(spark=spark))["ConfigMap", "sync-config"]["data"]
    assert yaml.safe_load(rendered["ringsync.yaml"])["spark"] == spark


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({}, "Set config.source"),
        ({**SMALL, "webserver": {"replica": 2}}, "replica"),
        ({**SMALL, "spark": {"memory": "4Gi"}}, "memory"),
        (with_config(staging=".ringsync/staging"), "vanish with its pod"),
        (with_config(warehouse={"duckdb": "/database/w.duckdb"}), "vanish with its pod"),
        (with_config(warehouse={"iceberg": {"warehouse": "s3://b"}}), "iceberg.uri is catalog.db"),
        (with_config(warehouse={"iceberg": {"uri": "postgresql://db"}}), "warehouse is lake"),
        (with_config(warehouse={"iceberg": {"type": "rest", "credential": "a:b"}}), "literal"),
        (
            with_config(warehouse={"iceberg": {"type": "glue", "s3.secret-access-key": "b"}}),
            "literal",
        ),
        (with_config(warehouse={"snowflake": {"token": "hunter2"}}), 'literal "token"'),
        (with_config(staging="s3://key:hunter2@bucket/staging"), "credentials in a URI"),
        (with_config(spark={"spark.hadoop.fs.s3a.secret.key": "hunter2"}), "a literal spark."),
        ({**SMALL, "env": {"AWS_SECRET_ACCESS_KEY": "hunter2"}}, "env holds a literal AWS"),
        ({**SMALL, "env": {"RINGSYNC_HASH_KEY": "hunter2"}}, "env holds a literal RINGSYNC"),
        ({**SMALL, "shipper": {"env": {"AWS_SESSION_TOKEN": "hunter2"}}}, "shipper.env holds"),
        ({**SMALL, "shipper": {"enabled": True}}, "config.source.backups"),
        ({**AWS, "shipper": {"enabled": True}}, "shipper.dataDirectories"),
    ],
)
def test_unsafe_or_misspelt_values_are_refused(helm, wrong, message):
    result = helm("template", "sync", CHART, values=wrong)
    assert result.returncode != 0
    assert message in result.stderr
    assert "hunter2" not in result.stderr


def test_the_alerts_name_only_metrics_that_exist(helm, files_copy):
    metrics = AWS["metrics"] | {"operator": True, "operatorLabels": {"release": "monitoring"}}
    manifests = render(helm, AWS | {"metrics": metrics})
    rule, monitor = (
        manifests[kind, "sync-metrics"] for kind in ("PrometheusRule", "ServiceMonitor")
    )
    service = manifests["Service", "sync-metrics"]["metadata"]["labels"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service.items()
    assert rule["metadata"]["labels"]["release"] == "monitoring"
    used = set(re.findall(r"ringsync_\w+", str(rule["spec"])))
    assert len(used) == 5
    assert used <= {family.name for family in SyncMetrics(files_copy().config).collect()}


def test_the_shipper_also_takes_the_commit_log(helm):
    source = AWS["config"]["source"]
    config = AWS["config"] | {"source": source | {"commit_log": {"shipped": source["backups"]}}}
    values = AWS | {"config": config, "shipper": AWS["shipper"] | {"cdcRaw": "/mnt/cdc_raw"}}
    [shipper] = (each for (kind, _), each in render(helm, values).items() if kind == "DaemonSet")
    [container] = shipper["spec"]["template"]["spec"]["containers"]
    assert "--cdc-raw=/mnt/cdc_raw" in container["args"]
    assert "/mnt/cdc_raw" in [mount["mountPath"] for mount in container["volumeMounts"]]
