"""Measure Watchbill beside its baselines, and print each row with its target as a Markdown table."""

import argparse
import asyncio
import importlib
import os
import pkgutil
import platform
import sys
import tempfile
import traceback
from pathlib import Path

import psutil

from benchmarks import families
from benchmarks.bench import Bench

ON_REQUEST = ("cluster", "soak")  # one needs PostgreSQL and Temporal, and the other takes ten minutes or more


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    size = f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, load {os.getloadavg()[0]:.1f}"
    return f"{cpu}, {size}; {platform.system()}, Python {platform.python_version()}"


async def measure(bench, name, rounds):
    """Each row comes from its median round, by its ratio to its target."""
    family, taken = importlib.import_module(f"{families.__name__}.{name}"), []
    for _ in range(rounds):
        taken.append([row async for row in family.measure(bench)])
    by_ratio = (sorted(rows, key=lambda row: row.value / (row.target or 1)) for rows in zip(*taken, strict=True))
    return [rows[rounds // 2] for rows in by_ratio]


async def report(names, quick, rounds, folder):
    """A missed target is a finding. Only a family that could not be measured is a failure."""
    status = 0
    async with Bench.open(folder, quick) as bench:
        print(f"{hardware()}.\n\n| Workload | Watchbill | mcp-cron | Target | Met |\n|---|---|---|---|---|")
        for name in names:
            try:
                print(*await measure(bench, name, rounds), sep="\n", flush=True)
            except Exception:
                traceback.print_exc()
                print(f"| {name} | could not be measured | | | **no** |", flush=True)
                status = 1
    return status


def main():
    known = [module.name for module in pkgutil.iter_modules(families.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take fewer samples")
    parser.add_argument("--rounds", type=int, choices=(1, 3, 5, 7, 9), default=1, help="give the median of this many")
    parser.add_argument(
        "family", nargs="*", help=f"{', '.join(known)}. Without one, all but {' and '.join(ON_REQUEST)}"
    )
    options = parser.parse_args()
    if unknown := set(options.family) - set(known):
        parser.error(f"Unknown family {unknown.pop()!r}. Choose from {', '.join(known)}.")
    names = options.family or [name for name in known if name not in ON_REQUEST]
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(report(names, options.quick, options.rounds, Path(folder)))


sys.exit(main())
