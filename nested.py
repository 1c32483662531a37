"""Nested dicts of tensors, the form of every observation, action and batch."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

# A tensor, or a dict of nests. Loosely typed, since most code handles both alike.
Nest: TypeAlias = Any


def map_leaves(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """Apply `function` to each leaf of `nest`, with the matching leaves of `others`."""
    if isinstance(nest, dict):
        return {
            key: map_leaves(function, value, *[other[key] for other in others])
            for key, value in nest.items()
        }
    return function(nest, *others)


def leaves(nest: Nest) -> list[Any]:
    """The leaves in the order of their sorted keys, so that the order of insertion is moot."""
    if isinstance(nest, dict):
        return [leaf for key in sorted(nest) for leaf in leaves(nest[key])]
    return [nest]


def named_leaves(nest: Nest, prefix: str = "") -> dict[str, Any]:
    """The leaves of any nested mapping by dotted path, in the order of `leaves`."""
    if not isinstance(nest, Mapping):
        return {prefix: nest}
    return {
        path: leaf
        for key in sorted(nest)
        for path, leaf in named_leaves(nest[key], f"{prefix}.{key}" if prefix else key).items()
    }


def where_rows(mask: Any, chosen: Nest, otherwise: Nest) -> Nest:
    """The rows of `chosen` where `mask` is true, and those of `otherwise` elsewhere."""
    return map_leaves(
        lambda a, b: a.where(mask.view(-1, *[1] * (a.ndim - 1)), b), chosen, otherwise
    )
