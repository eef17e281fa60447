"""The packs' settings, and the chains that `after` makes of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from tokenmill.errors import TokenmillError
from tokenmill.settings.parse import suggestion
from tokenmill.settings.registers import Register
from tokenmill.settings.types import SPLITS, Count, Format, Seed, Text

Mode = Literal["concat", "fit"]
MAX_SEQUENCE_LENGTH = 1 << 22


class After(Struct, frozen=True, kw_only=True):
    """The pack that a model has trained on: one of this recipe, or the folder of a stored one."""

    pack: Text
    rows: Annotated[int, Meta(ge=0, title="count")] | None = None  # by default all


class Pack(Struct, frozen=True, kw_only=True):
    """One entry of `pack`. `checked_packs` fills in `mode` and `seed`."""

    sequence_length: Count
    mode: Mode | None = None
    masks: bool = True
    mix: dict[str, Annotated[float, Meta(gt=0)]] = {}
    tokens: Count | None = None
    seed: Seed | None = None
    export: tuple[Format, ...] = ()
    after: Text | After | None = None  # once checked, text names a pack of this recipe

    @property
    def follows(self) -> After | None:
        """The pack that this one comes `after`, in either spelling."""
        return After(pack=self.after) if isinstance(self.after, str) else self.after


def checked_packs(
    packs: Mapping[str, Pack], registers: Mapping[str, Register], seed: int
) -> dict[str, Pack]:
    """Return the packs in the order of their names, each with its mode and seed."""
    packs = {name: replace(pack, after=_checked_after(name, packs)) for name, pack in packs.items()}
    checked = {}
    for name, pack in sorted(packs.items()):
        _check_mix(name, pack, registers)
        _check_rows(name, pack, registers)
        mix, export = dict(sorted(pack.mix.items())), tuple(sorted(set(pack.export)))
        # With chat only in the validation split, each split has its own default: it stays unset.
        modes = {pack_mode(pack, registers, split) for split in SPLITS}
        mode, own_seed = modes.pop() if len(modes) == 1 else None, _seed(name, packs, seed)
        checked[name] = replace(pack, mode=mode, seed=own_seed, mix=mix, export=export)
    return checked


def _checked_after(name: str, packs: Mapping[str, Pack]) -> str | After | None:
    after = packs[name].follows
    if after and after.pack in packs:
        return after.pack if after.rows is None else after
    if after and "/" not in after.pack and not Path(after.pack).is_dir():
        raise TokenmillError(
            f"pack.{name}.after: there is no pack or folder {after.pack!r}. "
            f"{suggestion(after.pack, packs)}"
        )
    return after


def stored_pack(name: str, packs: Mapping[str, Pack]) -> Path | None:
    """Return the folder of the stored pack that this one comes right `after`, if it does."""
    after = packs[name].follows
    return Path(after.pack).expanduser() if after and after.pack not in packs else None


def chain(name: str, packs: Mapping[str, Pack]) -> list[str]:
    """Return this pack, the one that it comes `after`, and so on back to the recipe's first."""
    names = [name]
    while (after := packs[names[-1]].follows) and (earlier := after.pack) in packs:
        if earlier in names:
            circle = " after ".join([*names[names.index(earlier) :], earlier])
            raise TokenmillError(f"pack.{name}.after: {circle} is a circle. One must come first.")
        names.append(earlier)
    return names


def trained_registers(pack: Pack, registers: Mapping[str, Register]) -> list[str]:
    """Return the registers of a pack's training split."""
    texts = (name for name, each in registers.items() if (each.kind, each.use) == ("text", "train"))
    return sorted(pack.mix or texts)


def packed_registers(pack: Pack, registers: Mapping[str, Register]) -> list[str]:
    """Return the registers of both splits, in the order that numbers their sources.

    Validation registers come last, so that adding one changes no training row.
    """
    held_out = [name for name, register in registers.items() if register.use == "validation"]
    return [*trained_registers(pack, registers), *held_out]


def pack_mode(pack: Pack, registers: Mapping[str, Register], split: str = "train") -> Mode:
    """Return a split's `mode`. With chat it defaults to `fit`, which never cuts a conversation."""
    names = pack.mix if split == "train" else packed_registers(pack, registers)
    has_chat = any(registers[name].kind == "chat" for name in names)
    return pack.mode or ("fit" if has_chat else "concat")


def _seed(name: str, packs: Mapping[str, Pack], default: int) -> int:
    """Return the seed of the chain's first pack, since a later one goes on in the same order."""
    first = chain(name, packs)[-1]
    seed = default if (own := packs[first].seed) is None else own
    if packs[name].seed not in (None, seed):
        raise TokenmillError(
            f"pack.{name}.seed: with `after`, a pack goes on in the order of `{first}`, "
            "and so has that pack's seed. Remove this key."
        )
    return seed


def _check_mix(name: str, pack: Pack, registers: Mapping[str, Register]) -> None:
    if not trained_registers(pack, registers):
        raise TokenmillError(
            f"pack.{name}: by default a pack mixes the text registers that have `use: train`, "
            "and there is none. Name the chat registers in its `mix`."
        )
    for register in pack.mix:
        if register not in registers:
            raise TokenmillError(
                f"pack.{name}.mix: there is no register {register!r}. "
                f"{suggestion(register, registers)}"
            )
        if (use := registers[register].use) != "train":
            raise TokenmillError(
                f"pack.{name}.mix: `{register}` has `use: {use}`, so it is never trained on. "
                "Take it out of `mix`."
            )


def _check_rows(name: str, pack: Pack, registers: Mapping[str, Register]) -> None:
    # A row's first token has no label, so a row of one token teaches nothing.
    if not 2 <= pack.sequence_length <= MAX_SEQUENCE_LENGTH:
        raise TokenmillError(
            f"pack.{name}.sequence_length: it must be from 2 to {MAX_SEQUENCE_LENGTH:,}."
        )
    chats = [key for key in packed_registers(pack, registers) if registers[key].kind == "chat"]
    if chats and pack.masks and pack.export:
        raise TokenmillError(
            f"pack.{name}.export: these formats have no masks, so a trainer would take the user's "
            f"words in `{chats[0]}` as labels.\nRemove `export` and read the pack's Parquet files, "
            f"or set `pack.{name}.masks: false` to learn whole conversations."
        )
