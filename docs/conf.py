"""How Sphinx builds the manual. Run scripts/docs.

The pages are plain Markdown. The sidebar is made from the tables of index.md, and each reference
page from a package's ``__all__`` and docstrings.
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

import toolkit as tk

project = html_title = "pytensor-toolkit"
release = tk.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
myst_heading_anchors = 4
default_role = "py:obj"  # a name in backticks is a link, if the reference has it
add_module_names = False
autodoc_typehints = "none"
napoleon_google_docstring = napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

PACKAGES = (tk, tk.layers, tk.losses, tk.optim, tk.optim.lr_scheduler)
PUBLIC = [getattr(package, name) for package in PACKAGES for name in package.__all__]
DOCUMENTED = {value for value in PUBLIC if inspect.isclass(value)}
# Members that only the toolkit's other parts call.
INTERNAL = {"array", "converted", "readable", "resize", "successor", "write"}
INTERNAL |= {"trace_pooling", "trace_step", "trace_update"}


class Shown(str):
    """A default value, as it is written in code."""

    __repr__ = str.__str__


def arguments_of(method: Any) -> str:
    """A method's signature, without ``self`` and annotations."""
    parameters = []
    for parameter in list(inspect.signature(method).parameters.values())[1:]:
        default = parameter.default
        if inspect.isfunction(default):
            default = Shown(default.__name__)
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def members_of(cls: type) -> Iterator[str]:
    """Directives for its members, except other libraries' and those shown under a base class."""
    elsewhere = {base for parent in DOCUMENTED & set(cls.__mro__[1:]) for base in parent.__mro__}
    own = [c for c in cls.__mro__ if c not in elsewhere and c.__module__.startswith("toolkit.")]
    names = {name for c in own for name in vars(c) if name[0] != "_" or name == "__call__"}
    if cls is not tk.Module:
        names.discard("symb_forward")  # which is shown as the call
    for name in sorted(names - INTERNAL):
        member = inspect.getattr_static(cls, name)
        function = getattr(member, "fget", getattr(member, "__func__", member))
        is_ours = inspect.isfunction(function) and function.__module__.startswith("toolkit.")
        if is_ours and (function.__doc__ or name.endswith("state_dict")):
            kind = "property" if isinstance(member, property) else "method"
            yield f"   .. auto{kind}:: {name}"


class Api(SphinxDirective):
    """``.. api:: package`` documents all that is in the package's ``__all__``."""

    required_arguments = 1

    def run(self) -> list[Any]:
        package = importlib.import_module(self.arguments[0])
        lines = [f".. automodule:: {package.__name__}", ""]
        for name in sorted(package.__all__, key=str.lower):
            value = getattr(package, name)
            if inspect.isclass(value):
                lines += [f".. autoclass:: {name}", "", *members_of(value)]
            elif not isinstance(value, ModuleType):
                lines.append(f".. auto{'function' if callable(value) else 'data'}:: {name}")
            lines.append("")
        return self.parse_text_to_nodes("\n".join(lines), allow_section_headings=True)


def use_constructor(app: Sphinx, what: str, name: str, value: Any, *rest: Any) -> Any:
    """Autodoc would show the arguments of ``Module.__new__``, which takes anything."""
    if what == "class" and inspect.isfunction(value.__init__):
        return arguments_of(value.__init__), None
    return None


def add_call(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Starts a layer's or a loss's entry with the arguments that a call of it takes."""
    is_module = what == "class" and issubclass(value, tk.Module)
    if is_module and value.symb_forward is not tk.Module.symb_forward:
        noun = "loss" if issubclass(value, tk.Loss) else "layer"
        lines[:0] = [f"Call: ``{noun}{arguments_of(value.symb_forward)}``", ""]


def add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    """Each section of the index lists the pages that its table's rows begin with."""
    if page == "index":
        for section in source[0].split("\n## ")[1:]:
            if pages := re.findall(r"^\| \[[^]]+\]\(([\w./-]+)\.md\)", section, re.MULTILINE):
                head = ["```{toctree}", ":hidden:", f":caption: {section.splitlines()[0]}", ""]
                source[0] += "\n".join(["", *head, *pages, "```", ""])


def setup(app: Sphinx) -> None:
    app.add_directive("api", Api)
    app.connect("autodoc-process-signature", use_constructor)
    app.connect("autodoc-process-docstring", add_call)
    app.connect("source-read", add_sidebar)
