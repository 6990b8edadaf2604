"""The races that need only SSTables on disk."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import bulk_io
from benchmarks.speed import peers
from benchmarks.speed.contenders import command
from benchmarks.speed.data import Dataset, create_statement
from benchmarks.speed.digests import digest
from benchmarks.speed.jvm import with_cassandra
from benchmarks.speed.measure import OUT, Contender, Race, Result

_SPLITS = 16
_ROWS_IN_A_GIGABYTE = 1_050_000
_FULL_SIZE = 5_000_000


def digest_of(dataset: Dataset, directories: list[Path] | None = None) -> tuple[int, int]:
    found = directories or dataset.directories
    return digest(dataset.table, bulk_io.read(found, dataset.name, schema=dataset.schema_file))


def race_on_files(race: Race, table: str, rows: int) -> Iterator[Result]:
    one, replicas = Dataset(table, rows).made(), Dataset(table, rows, 4, 3).made()
    expected = digest_of(one)
    yield from race.run(
        f"{table}, one SSTable",
        [
            _exporting("ringsync", "threads", one, 1, 1),
            _exporting("floor", "floor", one),
            _exporting("cqlite", "cqlite", one),
        ],
        expected,
    )
    yield from race.run(
        f"{table}, 3 replicas of 4",
        [
            _exporting("ringsync", "threads", replicas, 1, 1),
            _exporting("floor", "floor", replicas),
        ],
        expected,
    )
    yield from _alone(race, f"{table}, a tenth of the rows", Dataset(table, rows // 10))
    for order in ("sorted", "shuffled"):
        peer = with_cassandra("TimeWriter", table, create_statement(table), rows, OUT, order)
        yield from race.run(
            f"{table}, writing {order} rows",
            [
                Contender(
                    "ringsync", command("sstables", one, order), partial(digest_of, one, [OUT])
                ),
                Contender("CQLSSTableWriter", peer, partial(digest_of, one, [OUT / "timed"])),
            ],
            expected,
        )


def race_engines(race: Race, table: str, rows: int) -> list[Result]:
    """Judged by wall time, so the machine must be quiet."""
    replicas = Dataset(table, rows, 4, 3).made()
    contenders = [
        _exporting("one thread", "threads", replicas, 1, _SPLITS),
        _exporting("two threads", "threads", replicas, 2, _SPLITS),
        _exporting("Spark", "spark", replicas, 2, _SPLITS),
    ]
    return race.run(f"{table}, engines", contenders, digest_of(Dataset(table, rows).made()))


def race_for_memory(race: Race, rows: int) -> Iterator[Result]:
    huge = Dataset("one_partition", _ROWS_IN_A_GIGABYTE * rows // _FULL_SIZE)
    yield from _alone(race, "one huge partition", huge)
    yield from _alone(race, "500 SSTables", Dataset("series", rows, 500))
    yield from _alone(race, "series, ten times the rows", Dataset("series", rows * 10))


def _alone(race: Race, case: str, dataset: Dataset) -> list[Result]:
    ours = _exporting("ringsync", "threads", dataset.made(), 1, 1)
    return race.run(case, [ours], digest_of(dataset))


def _exporting(name: str, program: str, dataset: Dataset, *arguments: object) -> Contender:
    return Contender(
        name,
        command(program, dataset, *arguments),
        partial(digest, dataset.table, OUT),
        environment={"PYTHONPATH": f".:{peers.python_packages(peers.CQLITE, 'zlib-ng')}"},
    )
