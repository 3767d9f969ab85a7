"""How a module shows itself, as text and in a notebook."""

from html import escape
from textwrap import indent
from typing import Any

from toolkit.state.members import children, named
from toolkit.state.variables import Parameter

_GREY = '<span style="opacity: 0.6">{}</span>'


def _named_children(module: Any) -> list[tuple[str, Any]]:
    """A wrapper's `extra_repr` shows the module that it holds without a name."""
    return [(name, child) for name, child in children(module) if name]


def as_text(module: Any) -> str:
    lines = [f"({name}): {child!r}" for name, child in _named_children(module)]
    if not lines:
        return f"{type(module).__name__}({module.extra_repr()})"
    body = "\n".join(filter(None, [module.extra_repr(), *lines]))
    return f"{type(module).__name__}(\n{indent(body, '  ')}\n)"


def _counts(module: Any) -> str:
    sizes = [(p.numel(), p.trainable) for _, p in named(module, Parameter)]
    total, frozen = (
        sum(n for n, _ in sizes),
        sum(n for n, is_trainable in sizes if not is_trainable),
    )
    state = "" if not frozen else ", frozen" if frozen == total else f", {frozen:,} frozen"
    return f"{total:,} parameters{state}" if total else ""


def as_html(module: Any, name: str = "", above: tuple[int, ...] = ()) -> str:
    """A tree whose branches fold. The first two levels are open."""
    inside = [pair for pair in children(module) if id(pair[1]) not in above]
    settings = module.extra_repr() if all(own for own, _ in inside) else ""
    notes = [
        _counts(module),
        "" if above else "train mode" if module.training_mode else "eval mode",
    ]
    title = escape(f"{name}: " if name else "") + f"<b>{escape(type(module).__name__)}</b>"
    title += escape(f"({settings})" if settings else "")
    title += " " + _GREY.format(", ".join(filter(None, notes)))
    style = f'style="font-family: monospace; margin-left: {1.5 if above else 0}em"'
    if not inside:
        return f"<div {style}>{title}</div>"
    body = "".join(as_html(child, own, (*above, id(module))) for own, child in inside)
    return (
        f"<details {style}{' open' * (len(above) < 2)}><summary>{title}</summary>{body}</details>"
    )
