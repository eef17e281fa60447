"""The shipped recipe with phases, to its end. It is slow, so pytest runs it only when named."""

import re
import subprocess
import sys

from support import mill
from support.made import pieces


def test_the_loss_falls_through_the_phases(tmp_path):
    done = mill.tokenmill(tmp_path, "run", mill.CHECKOUT / "config/phases.yaml")
    assert "warning" not in done.stdout
    root = tmp_path / "results/phases"
    main, anneal = ({origin for origin, *_ in pieces(root, pack=p)} for p in ("main", "anneal"))
    assert main and anneal and not main & anneal

    packs = [root / "packed" / name for name in ("main", "anneal", "sft")]
    command = [sys.executable, mill.CHECKOUT / "examples/pretrain.py", *packs]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    for pack in packs:
        bits = re.findall(rf"{pack.name}, step \d+: validation ([\d.]+)", output)
        assert float(bits[-1]) < float(bits[0]), output
