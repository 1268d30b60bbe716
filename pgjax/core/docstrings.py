"""The text that stands under a field or a constant, which Python itself does not keep."""

import ast
import inspect
import itertools
import textwrap
import types


def attribute_docstrings(owner: type | types.ModuleType) -> dict[str, str]:
    """Each documented attribute's text, on one line. Empty if the source cannot be read."""
    try:
        body = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    except OSError, TypeError, SyntaxError:
        return {}
    if isinstance(owner, type) and isinstance(body[0], ast.ClassDef):
        body = body[0].body
    found = {}
    for pair in itertools.pairwise(body):
        match pair:
            case (
                ast.AnnAssign(target=ast.Name(id=name))
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.TypeAlias(name=ast.Name(id=name)),
                ast.Expr(value=ast.Constant(value=str(text))),
            ):
                found[name] = " ".join(text.split())
    return found
