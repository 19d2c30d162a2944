"""Finding the fields of dicts by the names in the settings, as `Header` finds columns."""

from typing import NamedTuple

from fourier_beam.operators.events import records
from fourier_beam.operators.events.columns import Header
from fourier_beam.operators.events.features import in_model_order
from fourier_beam.operators.events.plain_cells import NotPlainError
from fourier_beam.operators.events.plain_numbers import NumberField
from fourier_beam.operators.events.plain_tokens import Categories, Cross, Field, TokenFields
from fourier_beam.operators.events.schema import Schema

# The name for a field that the rows lack. It finds nothing, since a row that has it is not plain.
_ABSENT = ""


class Fields(NamedTuple):
    """For each role, the names as the rows spell them."""

    time: str
    target: str
    id: str
    keys: list[str]
    numbers: list[NumberField]  # The numeric features, or one absent field, and then any weight.
    tokens: TokenFields
    keep: dict[str, str]  # By the name in --keep.
    unused: list[Field]  # Without --id, these go into the hash of a row.


class FieldFinder:
    """Matches one job's settings to any set of names. Its `Categories` serve all such sets."""

    def __init__(self, spec: Schema) -> None:
        self._spec = spec
        crossed = [name for parts in spec.crosses.values() for name in parts]
        self._categories = {
            name: Categories(name, tuple(spec.missing), spec.exact_spaces)
            for name in (*(spec.categorical or ()), *crossed)
        }
        self._crosses = {name: Categories(name, ()) for name in spec.crosses}
        self._texts = {
            name: Categories(name, (), spec.exact_spaces) for name in in_model_order(spec.text)
        }

    def find(self, names: tuple[str, ...]) -> Fields:
        """`names` are those of all the fields that some rows have."""
        if len(names) > records.MAX_COLUMNS:
            raise NotPlainError
        if not all(type(name) is str and name != _ABSENT for name in names):
            raise NotPlainError
        spec = self._spec
        header = Header(names)
        if self._has_time_in_parts(header) or self._has_label_time(header):
            raise NotPlainError
        return Fields(
            time=_spelling(header, spec.time),
            target=_ABSENT if spec.joins else _spelling(header, spec.target),
            id=_spelling(header, spec.id),
            keys=[_spelling(header, name) for name in header.key_parts(spec.key or "")],
            numbers=self._numbers(header),
            tokens=self._token_fields(header),
            keep={name: _spelling(header, name) for name in spec.keep},
            unused=[] if spec.id else self._unused(header),
        )

    def _has_time_in_parts(self, header: Header) -> bool:
        parts = Header([]).parts(self._spec.time)
        return len(parts) > 1 and any(map(header.has, parts))

    def _has_label_time(self, header: Header) -> bool:
        spec = self._spec
        if not spec.label_time or spec.joins:
            return False
        return any(header.find(name) is not None for name in header.parts(spec.label_time))

    def _numbers(self, header: Header) -> list[NumberField]:
        spec = self._spec
        fields = [
            NumberField(_spelling(header, name), spec.vectors.get(name))
            for name in spec.numeric_places
        ]
        fields = fields or [NumberField(_ABSENT)]
        if spec.weight:
            fields.append(NumberField(_spelling(header, spec.weight)))
        return fields

    def _token_fields(self, header: Header) -> TokenFields:
        spec = self._spec
        by_name = {
            name: Field(_spelling(header, name), categories)
            for name, categories in self._categories.items()
        }
        return TokenFields(
            categorical=[by_name[name] for name in in_model_order(spec.categorical)],
            crosses=[
                Cross(self._crosses[name], [by_name[part] for part in parts])
                for name, parts in spec.crosses.items()
            ],
            texts=[Field(_spelling(header, name), words) for name, words in self._texts.items()],
        )

    def _unused(self, header: Header) -> list[Field]:
        names = [header.names[index] for index in header.unused(self._spec)]
        return [Field(name, Categories(name, ())) for name in names]


def _spelling(header: Header, name: str | None) -> str:
    if name is None:
        return _ABSENT
    if header.has_twin(name):  # Each row may have its own spelling.
        raise NotPlainError
    index = header.find(name)
    return _ABSENT if index is None else header.names[index]
