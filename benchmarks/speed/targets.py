"""The ratios that the results are judged by."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from benchmarks.speed.measure import Result


@dataclass(frozen=True)
class Verdict:
    measure: str
    case: str
    value: float
    must: float
    aim: float
    unit: str

    @property
    def is_met(self) -> bool:
        return self.value <= self.must if self.aim < self.must else self.value >= self.must


def judge(results: Sequence[Result], tables: Sequence[str]) -> Iterator[Verdict]:
    """Leaves out what was not run. A peer that failed shows in the results themselves."""
    found = {(r.case, r.contender): r for r in results if r.samples}
    for measure, must, aim, unit, value in _TARGETS:
        for table in tables:
            try:
                figure = value(lambda case, who, t=table: found[f"{t}, {case}", who])  # type: ignore[misc]
            except LookupError:
                continue
            yield Verdict(measure, table, figure, must, aim, unit)
    for (case, contender), result in found.items():
        is_one_task = case.endswith(
            ("one SSTable", "of 4", "partition", "500 SSTables", "times the rows")
        )
        if is_one_task and contender == "ringsync":
            yield Verdict(
                "Peak memory of one task", case, result.median("memory"), 512, 256, " MiB"
            )


_Find = Callable[[str, str], Result]
_ONE, _REPLICAS, _EXPORT = "one SSTable", "3 replicas of 4", "export from a node"


def _ratio(case: str, upper: str, lower: str, quantity: str = "") -> Callable[[_Find], float]:
    def of(result: Result) -> float:
        return result.median(quantity) if quantity else result.all_cpu

    return lambda find: of(find(case, upper)) / of(find(case, lower))


def _best_cql(find: _Find) -> Result:
    ran = []
    for route in ("DSBulk", "Spark connector"):
        try:
            ran.append(find(_EXPORT, route))
        except LookupError:
            continue
    return sorted(ran, key=lambda result: result.all_cpu)[0]


def _share_of_cassandra(find: _Find) -> float:
    ours = find(_EXPORT, "ringsync")
    return 100 * ours.median("cassandra_cpu") / _best_cql(find).median("cassandra_cpu")


def _growth(more: str, fewer: str) -> Callable[[_Find], float]:
    return lambda find: find(more, "ringsync").all_cpu / find(fewer, "ringsync").all_cpu


_TARGETS: list[tuple[str, float, float, str, Callable[[_Find], float]]] = [
    ("One SSTable, times the floor", 2, 1.3, "x", _ratio(_ONE, "ringsync", "floor")),
    ("3 replicas of 4, times the floor", 3, 2, "x", _ratio(_REPLICAS, "ringsync", "floor")),
    ("Faster than cqlite", 10, 15, "x", _ratio(_ONE, "cqlite", "ringsync")),
    (
        "Export, faster than the best CQL route",
        *(10, 20, "x"),
        lambda find: _best_cql(find).all_cpu / find(_EXPORT, "ringsync").all_cpu,
    ),
    ("Cassandra's CPU, as a share of that route's", 2, 0.5, "%", _share_of_cassandra),
    *(
        (
            f"Faster than CQLSSTableWriter, {order} rows",
            *(3, 10, "x"),
            _ratio(f"writing {order} rows", "CQLSSTableWriter", "ringsync"),
        )
        for order in ("sorted", "shuffled")
    ),
    (
        "Bulk write, faster than prepared inserts",
        *(5, 10, "x"),
        _ratio("load into a node", "prepared inserts", "ringsync"),
    ),
    (
        "Two threads, faster than one",
        *(1.7, 1.9, "x"),
        _ratio("engines", "one thread", "two threads", "wall"),
    ),
    ("Spark, times the threads", 1.25, 1.1, "x", _ratio("engines", "Spark", "two threads", "wall")),
    ("Time against a tenth of the rows", 11, 10, "x", _growth(_ONE, "a tenth of the rows")),
    ("Time at 10 times the rows", 11, 10, "x", _growth("ten times the rows", _ONE)),
]
