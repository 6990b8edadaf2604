"""SIGKILL at seeded moments. RINGSYNC_KILLS=200 runs the long form."""

import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random

import pytest

from tests.support.iceberg import KINDS
from tests.support.syncing import snapshots_of

KILLS = int(os.environ.get("RINGSYNC_KILLS", "6"))


def doomed_sync(copy, moment, delay, full):
    script = Path(__file__).with_name("doomed_sync.py")
    command = [sys.executable, script, copy.file, str(moment), str(delay), "full" * full]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("kind", ["duckdb", *KINDS])
@pytest.mark.timeout(900 + 60 * KILLS)
def test_readers_see_the_old_table_or_the_new_and_the_next_run_mends(
    kind, new_table, copy_of, iceberg_settings, sandbox, cql
):
    random, table = Random(9), new_table("p int PRIMARY KEY, v int")
    settings = {} if kind == "duckdb" else iceberg_settings(kind)
    copy, rows, seen = copy_of(table, **settings), {}, Counter()

    def change():
        for p in random.sample(range(40), 6):
            if p in rows and random.random() < 0.4:
                cql.execute(f"DELETE FROM {table} WHERE p={p}")
                del rows[p]
            else:
                rows[p] = random.randrange(10**9)
                cql.execute(f"INSERT INTO {table} (p, v) VALUES ({p}, {rows[p]})")

    change()
    copy.sync()
    moments = {}
    for full in (False, True):
        change()
        moments[full] = int(doomed_sync(copy, -1, 0, full).stdout)

    kills = KILLS // 3 if "spark" in kind else KILLS  # Each of those starts a JVM.
    while seen["old"] + seen["new"] < kills:
        number = seen.total()
        old, full = dict(rows), number % 2 == 1
        change()
        # Spread by the golden ratio, so that even a few kills reach every step.
        moment = int((0.95 + number * 0.618) % 1 * moments[full])
        done = doomed_sync(copy, moment, random.choice([0, random.random() * 0.05]), full)
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        found = dict(copy.select("p,v"))
        assert found in (old, rows)
        seen["survived" if done.returncode == 0 else "old" if found == old else "new"] += 1

        result = copy.sync()
        copy.check(cql)
        assert (copy.staged(), snapshots_of(sandbox, table)) == ([], {result.cleanup.kept})
        if number % 10 == 9:
            sandbox.compact(*table.split("."))
    print(dict(seen))
    assert seen["old"] > 0
