"""Single values that JSON lacks: the types that labels have, and random generators."""

import re
import zoneinfo
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from emcore.storage.errors import ModelFileError, Unstorable, expect, unknown

BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
DTYPES = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|str|(datetime|timedelta)64(\[\w+\])?")


class Form(NamedTuple):
    #: From a value to a list of simpler ones, and from those back.
    split: Callable[[Any], list[Any]]
    join: Callable[..., Any]


def tag_of(value: Any) -> str | None:
    """By exact type: a subclass would not come back as itself."""
    if isinstance(value, np.generic):
        return "numpy"
    kind = type(value)
    if kind.__module__.partition(".")[0] == "pandas":
        return tag if (tag := f"pandas.{kind.__name__}") in FORMS else None
    return TAGS.get(kind)


def _split_numpy(value: np.generic) -> list[Any]:
    name = "str" if isinstance(value, np.str_) else value.dtype.name
    if not DTYPES.fullmatch(name):
        raise Unstorable(f"is of NumPy's type {name}")
    return [name, value.astype(np.int64).item() if value.dtype.kind in "Mm" else value.item()]


def _join_numpy(name: str, value: Any) -> Any:
    if not DTYPES.fullmatch(name):
        raise unknown("NumPy type", name)
    return np.array(expect(value, int | float | str, name), name)[()]


def _zone_of(moment: datetime) -> str | None:
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


_zones = cache(zoneinfo.available_timezones)


def _in_zone(moment: Any, zone: str | None) -> Any:
    """Where the zone is not known, the offset alone gives the same instant."""
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone and zone in _zones() else moment


def _pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError:
        raise ModelFileError("its labels are values of pandas, which is not installed") from None


def _split_bits(bits: Any, state: dict[str, Any]) -> list[Any]:
    if type(bits) not in [getattr(np.random, name) for name in BIT_GENERATORS]:
        raise Unstorable(f"draws from a {type(bits).__name__}")
    return [state]


def _join_bits(state: dict[str, Any]) -> Any:
    name = state["bit_generator"]
    if name not in BIT_GENERATORS:
        raise unknown("random generator", name)
    # NumPy would read wherever these point.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("a random generator's position is outside its state")
    bits = getattr(np.random, name)(0)
    bits.state = state
    return bits


def _join_random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_join_bits(state))
    generator.set_state(state)
    return generator


FORMS = {
    "float": Form(lambda x: [repr(x)], float),
    "complex": Form(lambda z: [z.real, z.imag], complex),
    "bytes": Form(lambda b: [b.hex()], bytes.fromhex),
    "decimal": Form(lambda x: [str(x)], Decimal),
    "fraction": Form(lambda x: [x.numerator, x.denominator], lambda p, q: Fraction(p, int(q))),
    "uuid": Form(lambda u: [str(u)], UUID),
    "date": Form(lambda day: [day.isoformat()], date.fromisoformat),
    "time": Form(lambda hour: [hour.isoformat()], time.fromisoformat),
    "datetime": Form(
        lambda t: [t.isoformat(), _zone_of(t)],
        lambda text, zone: _in_zone(datetime.fromisoformat(text), zone),
    ),
    "timedelta": Form(lambda span: [span.days, span.seconds, span.microseconds], timedelta),
    "numpy": Form(_split_numpy, _join_numpy),
    "pandas.Timestamp": Form(
        lambda t: [t.isoformat(), t.unit, _zone_of(t)],
        lambda text, unit, zone: _in_zone(_pandas().Timestamp(text).as_unit(unit), zone),
    ),
    "pandas.Timedelta": Form(lambda span: [span.asm8], lambda span: _pandas().Timedelta(span)),
    "pandas.Interval": Form(
        lambda i: [i.left, i.right, i.closed], lambda *parts: _pandas().Interval(*parts)
    ),
    "pandas.Period": Form(
        lambda p: [p.ordinal, p.freqstr], lambda n, freq: _pandas().Period(ordinal=n, freq=freq)
    ),
    "Generator": Form(
        lambda rng: _split_bits(rng.bit_generator, rng.bit_generator.state),
        lambda state: np.random.Generator(_join_bits(state)),
    ),
    "RandomState": Form(
        lambda rng: _split_bits(rng._bit_generator, rng.get_state(legacy=False)), _join_random_state
    ),
}
TAGS: dict[type, str] = {
    float: "float", complex: "complex", bytes: "bytes", Decimal: "decimal", Fraction: "fraction",
    UUID: "uuid", date: "date", time: "time", datetime: "datetime", timedelta: "timedelta",
    np.random.Generator: "Generator", np.random.RandomState: "RandomState",
}  # fmt: skip
