"""Each tokenizer's chat template. As a step of its own, an edit to `chat` retrains nothing."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct

from tokenmill.chat import saved
from tokenmill.layout import Layout
from tokenmill.settings.chat import MODEL, Chat, default_chat
from tokenmill.storage.files import write_bytes
from tokenmill.tasks import Task, TaskContext, step
from tokenmill.tokenizer.definition import Definition


class TemplateSpec(Struct, frozen=True):
    """What decides one tokenizer's template."""

    chat: Chat
    own: str | None  # the template that `model` stands for
    bos: str | None
    marker: str | None
    is_used: bool  # whether conversations are tokenized with it


def plan(layout: Layout) -> Iterator[Task]:
    """Plan one task for all tokenizers."""
    names = layout.settings.tokenizers
    yield Task(
        spec=[_spec(layout, name) for name in names],
        mem_mb=1000,
        seconds=0.2,
    )


def _spec(layout: Layout, name: str | None) -> TemplateSpec:
    settings, imported = layout.settings, layout.imported.get(name)
    chat, own = settings.chat, imported.definition.template if imported else None
    if isinstance(chat, str) and chat != MODEL:
        # The file's text is in the spec, so that an edit to it is noticed.
        chat, own = MODEL, saved.read_file(chat)
    elif name is not None and chat in (MODEL, default_chat()):
        chat = None  # a compared tokenizer has a default of its own
    markers = settings.chat_markers if name is None else []
    return TemplateSpec(
        chat, own, settings.tokenizers[name].bos, next(iter(markers), None), bool(markers)
    )


@step(plan, stage="tokenizer", version=3)
def write_chat_template(context: TaskContext, spec: list[TemplateSpec]) -> None:
    """Write each `chat_template.jinja`."""
    for path, each in zip(context.outputs("templates"), spec, strict=True):
        definition = replace(Definition.load(path.parent), template=each.own)
        if each.is_used:
            layout = saved.resolve(definition, each.chat)
            text = saved.training_template(layout, definition, each.bos, each.marker)
        else:
            text = saved.unused_template(definition, each.chat, each.bos)
        write_bytes(path, text.encode())
