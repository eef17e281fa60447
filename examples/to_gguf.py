"""Convert a trained model for llama.cpp, with llama.cpp's own converter.

    python examples/to_gguf.py LLAMA_CPP MODEL [--outfile model.gguf --outtype f16 ...]

LLAMA_CPP is a checkout of llama.cpp, and MODEL a folder as docs/training.md saves it. The converter
knows a split only by the ids of published tokenizers, so by itself it refuses every new one.
"""

import argparse
import importlib
import json
import sys
from pathlib import Path

from tokenmill import TokenmillError
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.gguf_format import add_special_ids, llama_split
from tokenmill.tokenizer.serving import serving_obstacles


def main() -> None:
    """Run the converter, with the split's name and the special ids filled in."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("llama_cpp", type=Path, help="a checkout of llama.cpp")
    parser.add_argument("model", type=Path, help="the folder of the model and its tokenizer")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="for convert_hf_to_gguf.py")
    options = parser.parse_args()
    script = options.llama_cpp / "convert_hf_to_gguf.py"
    generation = options.model / "generation_config.json"
    for path in (script, generation, options.model / "tokenizer.json"):
        if not path.is_file():
            parser.error(f"{path} is missing")
    definition = Definition.load(options.model)
    if reason := serving_obstacles(definition)["llama.cpp"]:
        sys.exit(f"llama.cpp would give other ids than this tokenizer, since {reason}.")
    stops = json.loads(generation.read_bytes()).get("eos_token_id", [])

    def name_the_split(model, _tokenizer) -> str:
        # The converter would keep only one of the tokens that stop a reply.
        add_special_ids(model.gguf_writer, definition, [stops] if isinstance(stops, int) else stops)
        return llama_split(definition)

    sys.path.insert(0, str(options.llama_cpp))
    sys.argv = [str(script), str(options.model), *options.flags]
    converter = importlib.import_module(script.stem)
    importlib.import_module("conversion").TextModel.get_vocab_base_pre = name_the_split
    converter.main()


if __name__ == "__main__":
    try:
        main()
    except TokenmillError as error:
        sys.exit(str(error))
