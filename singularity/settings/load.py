"""Reading the settings from `singularity.toml` and the environment, which wins."""

import dataclasses
import os
import tomllib
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from singularity.home import HOME_VARIABLE, STATE_DIR_VARIABLE, Home
from singularity.settings.all import Settings
from singularity.system.decimals import parse_amount
from singularity.system.errors import UserError
from singularity.system.files import read_operator_file
from singularity.system.text import one_line

PREFIX = "SINGULARITY_"
FIELDS = {field.name: field for field in dataclasses.fields(Settings)}


def load_settings(home: Home, environment: Mapping[str, str] = os.environ) -> Settings:
    values = {}
    for key, raw, place in (*_from_file(home.settings_file), *_from_variables(environment)):
        if key not in FIELDS:
            raise UserError(f"{place}: unknown setting; did you mean {_nearest(key, FIELDS)}?")
        try:
            values[key] = _convert(FIELDS[key], raw, home)
        except ValueError as error:
            raise UserError(f"{place}: {one_line(str(error))}") from None
    return Settings(**values)


def setting_variables(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(PREFIX)}


def _from_file(path: Path) -> Iterator[tuple[str, Any, str]]:
    if not path.exists():
        return
    try:
        table = tomllib.loads(read_operator_file(path), parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f'{path}: {error}; write key = "text", key = 1.5 or key = true, each key once'
        ) from None
    seen = set()
    for typed_key, raw in table.items():
        key = _normal_key(typed_key)
        if key in seen:
            raise UserError(f"{path}: {key} is set twice; keep one")
        seen.add(key)
        yield key, raw, f"{one_line(typed_key)} in {path}"


def _from_variables(environment: Mapping[str, str]) -> Iterator[tuple[str, Any, str]]:
    for name, value in setting_variables(environment).items():
        if name not in (HOME_VARIABLE, STATE_DIR_VARIABLE):
            yield name.removeprefix(PREFIX).lower(), value, name


def _normal_key(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")


def _nearest(key: str, valid: Mapping[str, object]) -> str:
    import difflib

    return difflib.get_close_matches(key, valid, n=1, cutoff=0)[0]


def _convert(field: "dataclasses.Field[Any]", raw: Any, home: Home) -> Any:
    tidy = _tidy(raw, inspect.type_info(field.type))
    value = msgspec.convert(tidy, field.type, strict=False, dec_hook=lambda _, text: _path(text, home))
    parse = field.metadata["parse"]
    if parse is None or value is None:
        return value
    return tuple(dict.fromkeys(map(parse, value))) if isinstance(value, tuple) else parse(value)


def _path(typed: object, home: Home) -> Path:
    if not isinstance(typed, str) or typed.lower().startswith(("nsec1", "sk-")):
        raise ValueError("expected the path of a file, not its content")
    return home.root / Path(typed).expanduser()


def _tidy(raw: Any, shape: inspect.Type) -> Any:
    """Turn a value as people type it into one that the declared type accepts."""
    raw = raw.strip() if isinstance(raw, str) else raw
    match shape:
        case inspect.UnionType(types=options):
            inner = next(option for option in options if not isinstance(option, inspect.NoneType))
            return None if raw == "" else _tidy(raw, inner)
        case inspect.DecimalType():
            return parse_amount(f"{raw:f}" if isinstance(raw, Decimal) else str(raw))
        case inspect.LiteralType(values=choices):
            if str(raw).lower() not in choices:
                raise ValueError(f"expected one of {', '.join(map(str, choices))}")
            return str(raw).lower()
        case inspect.VarTupleType(item_type=item) | inspect.ListType(item_type=item):
            return [_tidy(each, item) for each in _as_list(raw)]
        case inspect.TupleType(item_types=items):
            values = _as_list(raw)
            return [_tidy(each, items[0]) for each in (values * len(items) if len(values) == 1 else values)]
        case inspect.DictType(value_type=item):
            table = msgspec.json.Decoder(float_hook=Decimal).decode(raw) if isinstance(raw, str) else raw
            return (
                {name: _tidy(each, item) for name, each in table.items()} if isinstance(table, dict) else raw
            )
        case inspect.StructType(fields=fields) if isinstance(raw, dict):
            return _tidy_table(raw, {field.name: field.type for field in fields})
    return str(raw) if isinstance(raw, Decimal) else raw


def _tidy_table(table: dict[str, Any], shapes: dict[str, inspect.Type]) -> dict[str, Any]:
    tidy = {}
    for typed_key, raw in table.items():
        key = _normal_key(typed_key)
        if key in FIELDS and key not in shapes:
            raise ValueError(f"{key} stands below a [table] heading: move it above the first one")
        if key not in shapes:
            raise ValueError(f"unknown key {key}; did you mean {_nearest(key, shapes)}?")
        tidy[key] = _tidy(raw, shapes[key])
    return tidy


def _as_list(raw: Any) -> list[Any]:
    if isinstance(raw, str):
        return [part for part in raw.split(",") if part.strip()]
    return raw if isinstance(raw, list) else [raw]
