"""`pgjax fork`: an algorithm's source as a file of the user's, under a new name."""

import argparse
import ast
import inspect
import re
from pathlib import Path

from pgjax.algorithms.base import Algorithm
from pgjax.algorithms.registry import algorithm_names, registered
from pgjax.core.errors import InputError, lookup, match


def run(options: argparse.Namespace) -> None:
    name, path = lookup("algorithm", options.algorithm, algorithm_names()), Path(options.file)
    if path.suffix != ".py" or not re.fullmatch(r"[A-Za-z][\w-]*", path.stem, re.ASCII):
        raise InputError(f"the fork needs a file name such as my_{name.replace('-', '_')}.py")
    new_name = path.stem.lower().replace("_", "-")
    if match("algorithm", new_name, algorithm_names()):
        raise InputError(f"{new_name} is an algorithm's name already; call the file my_{path.name}")
    source = forked_source(name, new_name)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(source)
    except FileExistsError as error:
        raise InputError(f"{path} exists already; choose another name") from error
    print(f"Wrote {path}. Edit it, and then:\n  pgjax train {new_name} ENV --import {path}")


def forked_source(name: str, new_name: str) -> str:
    """The file of the algorithm `name`, less the other algorithms that it does not build on."""
    cls, variant = registered(name)
    module = inspect.getmodule(cls)
    assert module is not None
    source = inspect.getsource(module)
    lines = source.splitlines(keepends=True)
    presets = f'presets="{getattr(cls, "presets", None) or name}"'
    kept: list[tuple[ast.stmt, str]] = []
    start = 0
    for node in ast.parse(source).body:
        text, start = "".join(lines[start : node.end_lineno]), node.end_lineno or start
        defined = getattr(module, node.name) if isinstance(node, ast.ClassDef) else None
        if isinstance(defined, type) and issubclass(defined, Algorithm):
            if not issubclass(cls, defined):
                continue
            own = [f'name="{new_name}"'] * (not variant) + [presets] if defined is cls else []
            text = _with_keywords(text, own)
        if not text.lstrip().startswith("pg.register("):
            kept.append((node, text))

    class_name = _class_name(new_name, cls.__name__, source)
    forked = re.sub(rf"(?<![.\w]){cls.__name__}\b", class_name, _without_unused(kept))
    if variant:
        fields = "".join(f", {field}={value!r}" for field, value in variant.items())
        forked += f'\n\npg.register("{new_name}", {class_name}{fields})\n'
    return forked


def _with_keywords(definition: str, keywords: list[str]) -> str:
    """A class's text with these keywords after its base."""

    def header(found: re.Match[str]) -> str:
        parts = [part.strip() for part in found[2].split(",") if part.strip() and "=" not in part]
        return f"{found[1]}({', '.join(parts + keywords)}):"

    return re.sub(r"^(class \w+)\(([^()]*)\):", header, definition, count=1, flags=re.MULTILINE)


def _without_unused(statements: list[tuple[ast.stmt, str]]) -> str:
    """Their text, less the states and the imports that only the dropped algorithms used."""

    def names_in(nodes: list[ast.stmt]) -> set[str]:
        return {x.id for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name)}

    used = names_in([node for node, _ in statements])
    statements = [
        (node, text)
        for node, text in statements
        if not isinstance(node, ast.ClassDef)
        or node.name in used
        or not node.name.endswith("State")
    ]
    used, texts = names_in([node for node, _ in statements]), []
    for node, text in statements:
        if (
            isinstance(node, ast.ImportFrom | ast.Import)
            and getattr(node, "module", "") != "__future__"
        ):
            unused = [
                x.name for x in node.names if (x.asname or x.name.partition(".")[0]) not in used
            ]
            for name in unused:
                text = re.sub(rf"^    {name},\n|\b{name}, |, {name}$", "", text, flags=re.MULTILINE)
            text = text if len(unused) < len(node.names) else text[: -len(text.lstrip("\n"))]
        texts.append(text)
    return re.sub(r"\n{3,}(?=import |from )", "\n\n", "".join(texts))


def _class_name(new_name: str, original: str, source: str) -> str:
    words = (original if x == original.lower() else x.capitalize() for x in new_name.split("-"))
    name = "".join(words)
    return (
        f"Forked{name}"
        if re.search(rf"\b{name}\b", source) or name in ("None", "True", "False")
        else name
    )
