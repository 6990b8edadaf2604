"""The benchmark's tables, written once by Cassandra's own SSTable writer."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.jvm import with_cassandra
from benchmarks.speed.peers import WORK

_COLUMNS = {
    "series": """sensor int, at timestamp, battery int, humidity float, ok boolean, pressure double,
        status text, temperature double, PRIMARY KEY (sensor, at)""",
    "key_value": "key text PRIMARY KEY, value text, version bigint",
    "wide": """customer int, number int, amount decimal, attributes map<text, text>, name text,
        note text, scores frozen<list<int>>, status text, tags set<text>,
        PRIMARY KEY (customer, number)""",
    "one_partition": "id int, place int, content blob, PRIMARY KEY (id, place)",
}
TABLES = ("series", "key_value", "wide")


def create_statement(table: str) -> str:
    return f"CREATE TABLE bench.{table} ({_COLUMNS[table]})"


@dataclass(frozen=True)
class Dataset:
    table: str
    rows: int
    sstables: int = 1
    replicas: int = 1

    @property
    def name(self) -> str:
        return f"bench.{self.table}"

    @property
    def root(self) -> Path:
        return WORK / "data" / f"{self.table}-{self.rows}-{self.replicas}x{self.sstables}"

    @property
    def schema_file(self) -> Path:
        return self.root / "schema.cql"

    @property
    def directories(self) -> list[Path]:
        """Each replica's table directory."""
        table = f"{self.table}-{'0' * 32}"
        return [self.root / f"replica{n}" / "bench" / table for n in range(self.replicas)]

    @property
    def data_files(self) -> list[Path]:
        return sorted(self.root.rglob("*-Data.db"))

    def made(self) -> "Dataset":
        if self.schema_file.exists():
            return self
        print(f"Writing {self.root.name}", file=sys.stderr)
        shutil.rmtree(self.root, ignore_errors=True)
        create = create_statement(self.table)
        for replica, directory in enumerate(self.directories):
            arguments = self.table, create, self.rows, self.sstables, replica, directory
            subprocess.run(with_cassandra("Generate", *arguments), check=True)
            # Each writer needs a directory of its own, since each counts its files from 1.
            for number, part in enumerate(sorted(directory.iterdir()), 1):
                for file in part.iterdir():
                    file.rename(directory / file.name.replace("-1-", f"-{number}-"))
                part.rmdir()
        self.schema_file.write_text(f"{create};\n")
        return self
