"""Runs a sync that is killed at a chosen moment: `doomed_sync.py CONFIG MOMENT DELAY [full]`.

A moment is a count of calls into the product, so it does not depend on the machine's speed. The
delay lets the signal also land inside a statement. A sync that survives prints its moments.
"""

import itertools
import os
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

import pipelines
from pipelines.config import load_config
from pipelines.sync.runner import sync_table
from pipelines.warehouse.factory import open_warehouse

PRODUCT = str(Path(pipelines.__file__).parent)


def main(file, moment, delay, full=""):
    config, calls, moments = load_config(file), Counter(), itertools.count()
    open_warehouse(config.warehouse)  # Its imports would otherwise take many of the moments.
    killer = threading.Timer(float(delay), os.kill, [os.getpid(), signal.SIGKILL])

    def count(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(PRODUCT):
            calls[code, frame.f_back.f_code] += 1
            # Loops would otherwise take most of the moments.
            if calls[code, frame.f_back.f_code] <= 2 and next(moments) == int(moment):
                killer.start()
                if not float(delay):
                    killer.join()

    threading.setprofile(count)
    sys.setprofile(count)
    sync_table(config, config.tables[0].name, full=bool(full))
    sys.setprofile(None)
    if killer.is_alive():
        killer.join()
    print(next(moments))


if __name__ == "__main__":
    main(*sys.argv[1:])
