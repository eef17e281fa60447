"""Release 1's demo keeps its ids. It is slow, so pytest runs this file only when it is named."""

import yaml

from support import in_process
from support.observe import RELEASE_1, pins, read_json
from support.project import changed

# Rows 7328 and 7329 of the dialogues have no reply, and are now left out as `unlearned`.
CORRECTED = {
    "chat/train/dialogues": "3f41bbd578b0010c61cfccc755ef25a5490e88c27cf2aff7a9aac836b729df02",
    "packed/sft/train": "ed93ba0e4565f7a6202e95cde1ad0f3499702f2d6c12e31ae23569bd6495d6c4",
}


def test_the_demo_keeps_what_models_depend_on(tmp_path):
    settings = yaml.safe_load((RELEASE_1 / "demo.yaml").read_bytes())
    upgraded = changed(settings, registers__parallel__use="train")
    in_process.run(tmp_path, upgraded, "pack")
    assert pins(tmp_path / "results/demo") == read_json(RELEASE_1 / "pins.json")["demo"] | CORRECTED
