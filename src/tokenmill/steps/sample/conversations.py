"""Keeping out of the sample the conversations that the bins will leave out.

Those are the ones with nothing to learn, and the ones that the chat template refuses. Telling them
takes the tokenizer's special tokens but not its vocabulary, so it can be done before training.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.layout import Layout
from tokenmill.settings.chat import is_learned
from tokenmill.storage.ragged import Array

if TYPE_CHECKING:
    from tokenmill.chat.rendering import TemplateFormatter


class ConversationFilter(Struct, frozen=True, dict=True):
    """The roles that are learned, or else a template with the tokens that it may write."""

    learned_roles: dict[str, bool] = {}  # each with whether any text follows its messages
    template: str | None = None
    added_tokens: list[dict[str, Any]] = []
    named_tokens: dict[str, str] = {}

    @classmethod
    def of(cls, layout: Layout, register: str) -> "ConversationFilter | None":
        """Return the filter for this register, or None if it holds plain text."""
        # The imports are here and below so that the sample of plain text does not pay for them.
        from tokenmill.chat import saved
        from tokenmill.steps.tokenize.checks import planned_definition

        settings = layout.settings
        if settings.registers[register].kind != "chat":
            return None
        definition = planned_definition(layout)
        chat = saved.resolve(definition, settings.chat)
        if not isinstance(chat, str):
            learned = (role for role in sorted(chat) if is_learned(role, chat[role]))
            return cls({role: bool(chat[role].after) for role in learned})
        marker = settings.registers[register].marker
        template = saved.training_template(chat, definition, settings.tokenizer.bos, marker)
        # The real ids make no difference here, and would tie the sample to `vocab_size`.
        added = [
            {"content": token, "id": index, "special": token in definition.specials}
            for index, token in enumerate(definition.added)
        ]
        return cls({}, template, added, definition.named)

    def __call__(self, batch: DocumentBatch) -> Array:
        """Return for each conversation whether the bins will have it."""
        return np.fromiter(map(self._stays, batch.conversations), bool, len(batch.rows))

    def _stays(self, conversation: Conversation) -> bool:
        if self.template is None:
            return any(
                message["content"] or self.learned_roles[message["role"]]
                for index, message in enumerate(conversation.messages)
                if message["role"] in self.learned_roles and index not in conversation.muted
            )
        try:
            learned = self._formatter.render(conversation).learned
        except BadRow:
            return False
        return learned[::2] != learned[1::2]  # Some range has an end that is not its start.

    @cached_property
    def _formatter(self) -> "TemplateFormatter":
        from tokenmill.chat.messages import MessageAdapter
        from tokenmill.chat.rendering import TemplateFormatter
        from tokenmill.chat.template import Template
        from tokenmill.tokenizer.definition import Definition

        names = self.named_tokens
        eos, pad, bos = (names.get(f"{name}_token") for name in ("eos", "pad", "bos"))
        definition = Definition({"added_tokens": self.added_tokens}, eos, pad, bos, names)
        return TemplateFormatter(MessageAdapter(Template(self.template or "", names)), definition)
