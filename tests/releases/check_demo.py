"""Release 1's demo keeps its ids. It is slow, so pytest runs this file only when it is named."""

import yaml

from support import in_process
from support.observe import RELEASE_1, pins, read_json
from support.project import changed


def test_the_demo_keeps_what_models_depend_on(tmp_path):
    settings = yaml.safe_load((RELEASE_1 / "demo.yaml").read_bytes())
    upgraded = changed(settings, registers__parallel__use="train")
    in_process.run(tmp_path, upgraded, "pack")
    assert pins(tmp_path / "results/demo") == read_json(RELEASE_1 / "pins.json")["demo"]
