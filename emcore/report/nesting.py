"""The families inside products and mixed states."""

from collections.abc import Callable, Iterator

from emcore.families.base import Family
from emcore.families.mixed import Mixed
from emcore.families.product import Product


def leaves(family: Family, prefix: str = "") -> Iterator[tuple[str, Family]]:
    """Each family that holds no other, after the prefix of its parameters' names."""
    if isinstance(family, Product):
        for part in family.parts:
            yield from leaves(part.family, prefix + part.prefix)
    elif isinstance(family, Mixed):
        yield from leaves(family.family, prefix)
    else:
        yield prefix, family


def with_leaves(family: Family, change: Callable[[Family], Family]) -> Family:
    if isinstance(family, Product):
        return family._mapped(lambda part: with_leaves(part.family, change))
    if isinstance(family, Mixed):
        return family._around(with_leaves(family.family, change))
    return change(family)
