"""The tables of supported.md, which Sphinx fills in from the registry at each build."""

import inspect
import pkgutil

from reversediff.functions.scipy.formulas import FORMULAS
from reversediff.primitives.registry import IMPLEMENTATIONS, load_waiting

MARKER = "<!-- tables -->"
MODULES = (
    *("builtins", "math", "cmath", "statistics"),
    *("numpy", "numpy.linalg", "numpy.fft", "numpy.emath", "numpy.lib.stride_tricks"),
    *("numpy.polynomial.polynomial", "numpy.polynomial.chebyshev", "numpy.polynomial.legendre"),
    *("numpy.polynomial.hermite", "numpy.polynomial.hermite_e", "numpy.polynomial.laguerre"),
    *("scipy.special", "scipy.linalg", "scipy.integrate", "scipy.spatial.distance", "scipy.stats"),
    *("scipy.sparse", "scipy.sparse.linalg", "scipy.spatial.transform", "scipy.fft"),
    *("scipy.interpolate", "scipy.signal", "scipy.ndimage", "numpy.ma"),
)


def supported_in(module):
    """The module's public functions that have a stand-in, by name."""
    registered = set(map(id, IMPLEMENTATIONS))
    members = sorted(vars(module).items())
    public = getattr(module, "__all__", vars(module))
    return {name: f for name, f in members if name in public and id(f) in registered}


def refused_arguments(function):
    """The parameters of `function` that its stand-in lacks, where both can be read."""
    try:
        theirs = inspect.signature(function).parameters.values()
        ours = inspect.signature(IMPLEMENTATIONS[function]).parameters
    except ValueError:
        return []
    if any(p.kind is p.VAR_KEYWORD for p in ours.values()) or hasattr(function, "nin"):
        return []
    optional = (p.name for p in theirs if p.default is not p.empty and p.kind != p.POSITIONAL_ONLY)
    return [name for name in optional if name not in ours and name != "out"]


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def table(headings, rows):
    rows = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def tables():
    modules = {name: pkgutil.resolve_name(name) for name in MODULES}
    load_waiting(everything=True)
    found = {name: supported_in(module) for name, module in modules.items()}
    refusals = [
        (f"`{module}.{name}`", code(refused))
        for module, functions in found.items()
        for name, function in functions.items()
        if (refused := refused_arguments(function))
    ]
    families = [
        (f"`{name}`", code(sorted(set(formulas) - {"stats"})))
        for name, family in sorted(vars(modules["scipy.stats"]).items())
        if (formulas := FORMULAS.get(type(family)))
    ]
    functions = [(f"`{name}`", code(members)) for name, members in found.items() if members]
    return "\n\n".join(
        [
            "## Functions",
            table(("Module", "Functions"), functions),
            "## Distributions of `scipy.stats`",
            table(("Distribution", "Methods with formulas of their own"), families),
            "## Arguments that are refused",
            table(("Function", "Arguments"), refusals),
        ]
    )


def fill_in(app, page, source):
    if MARKER in source[0]:
        source[0] = source[0].replace(MARKER, tables())


def setup(app):
    app.connect("source-read", fill_in)
    # The page depends on the package, which Sphinx does not watch.
    app.connect("env-get-outdated", lambda *_: ["supported"])
    return {"parallel_read_safe": True}


if __name__ == "__main__":
    print(tables())
