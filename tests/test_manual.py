"""The manual's links lead somewhere, and its samples of ringsync.yaml load."""

import re
from pathlib import Path

import pytest
import yaml

from pipelines.config import Config, load_config

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))
each_page = pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda p: p.name)


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_links_every_page():
    assert {page.resolve() for page in PAGES} <= {file for file, _ in links(ROOT / "README.md")}


@each_page
def test_links(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), file.name


@each_page
def test_samples_of_the_configuration(page, tmp_path, monkeypatch):
    least = {"warehouse": {"duckdb": "w.duckdb"}, "tables": ["shop.orders"]}
    for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
        if (sample := yaml.safe_load(text)).keys() & Config.model_fields:
            for variable in re.findall(r"\$\{(\w+)", text):
                monkeypatch.setenv(variable, "set")
            sample["source"] = {"sidecar": "127.0.0.1"} | sample.get("source", {})
            (file := tmp_path / "ringsync.yaml").write_text(yaml.safe_dump(least | sample))
            load_config(file)
