"""The base of events. Each is defined once, as a light struct, and pydantic reads that definition at the boundaries.

A run makes dozens of these, and a pydantic model costs several times as much to build, to read and to collect. Building
one checks nothing: that is done when its event is written or read, in `envelope.py`.
"""

from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform, get_args

from msgspec import NODEFAULT, Struct, StructMeta
from msgspec.structs import astuple, fields
from pydantic import BaseModel, Field, GetCoreSchemaHandler, create_model
from pydantic_core import CoreSchema, core_schema

from rollback_schemas.base import Model

if TYPE_CHECKING:
    from dataclasses import replace as replace  # The same call, and mypy checks its keywords.
else:
    from msgspec.structs import replace as replace


class Extras(dict[str, Any]):
    """The fields that a newer writer added. msgspec cannot read this type, so it leaves such a record to pydantic."""


class _ByKeyword(StructMeta):
    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any], **options: Any) -> "_ByKeyword":
        return super().__new__(cls, name, bases, body, kw_only=True, **options)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record(Struct, metaclass=_ByKeyword, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """Stored events leave out a field that has its default, so a default must never change."""

    extras: Extras | None = None

    @classmethod
    def of(cls, model: BaseModel) -> Self:
        """From an instance of `model_of(cls)`."""
        return cls(**vars(model), extras=Extras(model.model_extra) if model.model_extra else None)

    def values(self) -> dict[str, Any]:
        """By field, without the extras."""
        return dict(zip(self.__struct_fields__[1:], astuple(self)[1:], strict=True))

    def spelled_out(self) -> dict[str, Any]:
        """As others read it: with the defaults and the extras, and without what is `None`."""
        names = self.__struct_fields__
        spelled = {name: value for name, value in zip(names, astuple(self), strict=True) if value is not None}
        for name in _fields_with_records(type(self)):
            if name in spelled:
                spelled[name] = spelled[name].spelled_out()
        if extras := spelled.pop("extras", None):
            spelled |= {name: value for name, value in extras.items() if value is not None}
        return spelled

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler.generate_schema(model_of(cls))
        from_json = core_schema.no_info_after_validator_function(cls.of, schema)
        from_python = core_schema.no_info_wrap_validator_function(
            lambda value, validate: value if isinstance(value, cls) else validate(value), from_json
        )
        as_model = core_schema.plain_serializer_function_ser_schema(_as_model, return_schema=schema)
        return core_schema.json_or_python_schema(from_json, from_python, serialization=as_model)


class Payload(Record):
    """The `data` of an event. `TYPE` is its CloudEvents type."""

    TYPE: ClassVar[str] = ""


@cache
def model_of(record: type[Record]) -> type[Model]:
    """The record's fields as a pydantic model, which explains what is wrong with input and gives the JSON Schema."""
    declared: dict[str, Any] = {}
    for field in fields(record)[1:]:
        if field.default_factory is not NODEFAULT:
            declared[field.name] = (field.type, Field(default_factory=field.default_factory))
        else:
            declared[field.name] = (field.type, ... if field.required else field.default)
    return create_model(record.__name__, __base__=Model, __doc__=record.__doc__, **declared)


def _as_model(record: Record) -> Model:
    model = model_of(type(record)).model_construct(**record.values())
    model.__pydantic_extra__ = dict(record.extras or {})
    return model


@cache
def _fields_with_records(record: type[Record]) -> list[str]:
    return [field.name for field in fields(record) if _is_record(field.type)]


def _is_record(annotation: Any) -> bool:
    return isinstance(annotation, _ByKeyword) or any(map(_is_record, get_args(annotation)))
