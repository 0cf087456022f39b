"""Every benchmark of speed, one after another. It takes hours on two cores."""

import subprocess
import sys
from pathlib import Path

from sets import arguments

args = arguments(__doc__, recbole_python=None)
data, recbole = (
    args.data.resolve(),
    ["--recbole-python", args.recbole_python] * bool(args.recbole_python),
)
runs = [
    ["interfaces.py"],
    ["interfaces.py", "--events", 1_000_000],
    ["against_als.py", data],
    ["training.py", data, *recbole],
    ["training.py", data, "--set", "gowalla", "--recall", 0.16, *recbole],
    *[["against_recbole.py", data, *recbole]] * bool(recbole),
    ["kernels.py", data],
    ["serving.py", data],
    *(["scale.py", job] for job in ("reading", "imgc-gnn", "update", "index")),
    *(
        ["scale.py", "fit", name, share]
        for name in ("auto", "ta-gccf", "imgc-gnn", "ease")
        for share in (0.1, 1)
    ),
]
for run in runs:
    print("#", *run, flush=True)
    subprocess.run([sys.executable, *map(str, run)], cwd=Path(__file__).parent, check=True)
