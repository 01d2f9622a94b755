"""Users' families. A file holds their values, and the caller of `load` brings their code."""

from collections.abc import Callable
from typing import Any

from emcore.families.base import Family
from emcore.storage.errors import ModelFileError, entries, expect, labels
from emcore.storage.values import is_storable, same

#: The attributes that emcore gives every family. The last two matter only within a fit.
COMMON = ("columns", "tails", "held", "prior")
ENTRIES = ("own_class", "settings", "attributes", "families", "unsaved", "number", "learnt")


class OwnFamilies:
    """Those that were passed to `load`, or that `save` has met."""

    def __init__(self, given: Any = None) -> None:
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        self.known: list[Any] = [own for one in listed for own in _within(one)]
        #: Whether the model's settings have been described. All that is new after them is learnt.
        self.closed = False

    def describe(self, family: Family, nested: Callable[[Family], Any]) -> dict[str, Any]:
        name, settings = type(family).__name__, family.get_params()
        state = {n: v for n, v in (vars(family) | settings).items() if n not in COMMON}
        inner = {n: nested(v) for n, v in state.items() if isinstance(v, Family)}
        unsaved = sorted(n for n, v in state.items() if n not in inner and not is_storable(v))
        saved = {n: v for n, v in state.items() if n not in inner and n not in unsaved}
        learnt = {"columns": family.columns, "shapes": dict(family.tails) or None}
        return {
            "own_class": name,
            "settings": {n: v for n, v in saved.items() if n in settings},
            "attributes": {n: v for n, v in saved.items() if n not in settings},
            "families": inner,
            "unsaved": unsaved,
            "number": self._number(family, unsaved),
            "learnt": {n: v for n, v in learnt.items() if v is not None},
        }

    def _number(self, family: Family, unsaved: list[str]) -> int:
        """Instances of one class are told apart by what cannot be stored, such as a function."""
        alike = self._named(type(family).__name__)
        for number, other in enumerate(alike):
            if type(other) is type(family) and all(
                getattr(other, name, None) is getattr(family, name) for name in unsaved
            ):
                return number
        if self.closed and unsaved:
            raise TypeError(
                f"{family!r} has values in {unsaved} that cannot be stored, and that the model's "
                "family setting does not have. Keep what it learns as arrays, lists or dicts."
            )
        self.known.append(family)
        return len(alike)

    def _named(self, name: str) -> list[Any]:
        return [one for one in self.known if _class_of(one).__name__ == name]

    def rebuild(self, description: Any, nested: Callable[[Any], Family]) -> Family:
        entries(description, ENTRIES, "family")
        learnt = entries(description["learnt"], ("columns", "shapes"), "family")
        inner = {name: nested(one) for name, one in description["families"].items()}
        state = description["settings"] | description["attributes"] | inner
        family = self._passed(description)
        for name in state.keys() - vars(family).keys():
            if name.startswith("__") or callable(getattr(type(family), name, None)):
                raise ValueError(f"it would replace the method {name!r} of {family!r}")
        # What is equal keeps its own type: a series, say, would come back as an array.
        state = {n: v for n, v in state.items() if not same(v, getattr(family, n, ...))}
        state["columns"] = labels(learnt["columns"], "columns") if "columns" in learnt else None
        shapes = learnt.get("shapes", {}).items()
        return family.using(**state, tails={n: expect(s, tuple, "a shape") for n, s in shapes})

    def _passed(self, description: dict[str, Any]) -> Family:
        name, settings, unsaved = (description[key] for key in ("own_class", "settings", "unsaved"))
        number, alike = expect(description["number"], int, "number"), self._named(name)
        if not 0 <= number < len(alike):
            shown = ", ".join(f"{key}={value!r:.40}" for key, value in settings.items())
            more = f" It has at least {number + 1} of them: list each, in order." if number else ""
            raise ModelFileError(
                f"its family {name!r:.80} is not built in, and a file holds no code.{more} In "
                f"Python, pass it: emcore.load(path, family={name!s:.80}({shown}))"
            )
        family = alike[number]
        if isinstance(family, type):
            try:
                family = family(**settings)
            except TypeError as error:
                raise ModelFileError(f"{error}. Pass an instance of {name}") from None
            if missing := set(unsaved) & family.get_params().keys():
                raise ModelFileError(f"it does not hold {sorted(missing)}. Pass an instance")
        # The saved values replace the others, but what cannot be stored may follow from them.
        for key, value in settings.items() if unsaved and not description["learnt"] else ():
            if not same(value, getattr(family, key, ...)):
                raise ModelFileError(f"it was saved with {key}={value!r:.80}, unlike {family!r}")
        return family


def _class_of(family: Any) -> type:
    return family if isinstance(family, type) else type(family)


def _within(family: Any) -> list[Any]:
    """A whole Product or Mixed stands for the families in it."""
    if not issubclass(_class_of(family), Family):
        raise TypeError(f"family must be a Family, its class, or a list of these, not {family!r}.")
    if isinstance(family, type) or not type(family).__module__.startswith("emcore."):
        return [family]
    inner = [part.family for part in getattr(family, "parts", ())]
    inner = inner or ([family.family] if hasattr(family, "family") else [])
    return [own for one in inner for own in _within(one)]
