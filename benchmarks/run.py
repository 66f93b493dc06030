"""Run every benchmark, or those named, one after another. It needs the extra `benchmark`, and Linux.

python benchmarks/run.py [NAME ...]
"""

import subprocess
import sys
from pathlib import Path

NAMES = (
    "interfaces",
    "peers",
    "tracking",
    "divergences",
    "scenes",
    "finding",
    "poses",
    "in_plane",
    "service",
    "scale",
    "cluster",
)

if __name__ == "__main__":
    failed_names = []
    for name in sys.argv[1:] or NAMES:
        print(f"\n== {name}", flush=True)
        if subprocess.call([sys.executable, Path(__file__).with_name(f"{name}.py")]) != 0:
            failed_names.append(name)
    sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)
