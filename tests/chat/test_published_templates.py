"""With published templates, the model learns all of each reply and its end, and nothing else."""

import itertools
import json
import re

import numpy as np
import pytest
import tokenizers

from support.published_templates import PUBLISHED, TALKS, definition_for
from support.talk import Ours
from tokenmill.chat.messages import MessageAdapter
from tokenmill.chat.quoting import any_of, control_tokens
from tokenmill.chat.saved import training_template
from tokenmill.chat.template import Template
from tokenmill.results.reference_masks import MaskCheck

# One of each family, since all of them take a minute and a half. Those named `_training` have
# `{% generation %}`, and so leave nothing to work out.
FAMILIES = {
    re.match(r"[a-z]+\d?", name)[0]: name for name in PUBLISHED if not name.endswith("_training")
}
OWN_TEXT = re.compile(r"(?:REPLY|THOUGHT|CALL)\d")


@pytest.mark.parametrize("name", FAMILIES.values())
def test_replies_and_their_ends_are_learned_and_nothing_else(name):
    source = PUBLISHED[name].read_text()
    definition = definition_for(source)
    ours = Ours(source, TALKS, definition, "reference", keys={"reasoning": None})
    assert 0 not in ours.refused
    assert not any("does not show" in ours.reason(row) for row in ours.refused)
    library = tokenizers.Tokenizer.from_str(json.dumps(definition.json))
    saved = Template(training_template(source, definition, None, None), definition.named)
    adapter = MessageAdapter(saved)
    controls = control_tokens(definition, adapter.own_words())
    check = MaskCheck(saved, re.compile(any_of(controls)))
    taken = [talk for row, talk in enumerate(ours.conversations) if row not in ours.refused]
    for talk, ids, mask in zip(taken, ours.ids, ours.masks, strict=True):
        text = library.decode(ids, False)
        runs = itertools.groupby(zip(ids, mask, strict=True), lambda pair: pair[1])
        learned = [library.decode([i for i, _ in run], False) for bit, run in runs if bit]
        assert not re.search(r"(USER|SYSTEM|TOOL)\d", "".join(learned))
        assert OWN_TEXT.findall("".join(learned)) == OWN_TEXT.findall(text)
        # Some templates join two texts of the assistant into one turn, with no end between them.
        joined = re.findall(r"REPLY[01](?!\s*[<\[])|REPLY0", text)
        assert all(run.rstrip().endswith((*controls, *joined)) for run in learned)

        # `verify --deep` comes to the same mask by its own way.
        wanted = check.wanted(check.tagged(adapter.adapted(talk)))
        for (start, end), bit in zip(library.encode(text).offsets, mask, strict=True):
            assert not (np.all(wanted[start:end] == 0) if bit else np.any(wanted[start:end] == 1))
