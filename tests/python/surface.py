"""Prints all that programs may rely on, a line each. test_surface.py holds it to surface.txt."""

import ast
import re
import subprocess
from pathlib import Path

import quern
from programs import command

PACKAGE = Path(quern.__file__).parent
HEADER = Path("include/quern/quern.h")


def exported_symbols():
    library = (PACKAGE / "bin").resolve().parent / "lib/libquern.so"
    listing = subprocess.run(
        ["nm", "-D", "--defined-only", library], check=True, capture_output=True, text=True
    )
    return [line.split()[-1] for line in listing.stdout.splitlines()]


def c_declarations():
    """Functions, constants, and each field with its place in its struct."""
    code = " ".join(re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.S).split())
    yield from re.findall(r"(?:quern_status|void|const char\*) quern_\w+\([^)]*\)", code)
    yield from re.findall(r"typedef [^{;]*;", code)
    yield from re.findall(r"QUERN_\w+ = \d+", code)
    for name, fields in re.findall(r"struct (\w+) \{ (.*?); \}", code):
        yield from (f"{name}[{place}] {field}" for place, field in enumerate(fields.split("; ")))


def python_declarations(nodes, owner, names=None):
    for node in nodes:
        if isinstance(node, ast.AnnAssign) and names is None:
            yield f"{owner}.{ast.unparse(node)}"
        if not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name.startswith("_"):
            continue
        if names is not None and node.name not in names:
            continue
        if isinstance(node, ast.ClassDef):
            yield f"{owner}.{node.name}({', '.join(map(ast.unparse, node.bases))})"
            yield from python_declarations(node.body, f"{owner}.{node.name}")
        elif "overload" not in map(ast.unparse, node.decorator_list):
            yield f"{owner}.{node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"


def python_signatures():
    for owner, folder in [("quern", PACKAGE), ("quern.ray", PACKAGE / "ray")]:
        names = ast.literal_eval(
            (folder / "__init__.py").read_text().partition("__all__ =")[2].strip()
        )
        for file in sorted(folder.glob("*.py")):
            wanted = None if file.name == "_options.py" else names
            yield from python_declarations(ast.parse(file.read_text()).body, owner, wanted)


def flags():
    pattern = r"from (\S+)' -([ls]) (\S+)( -r)?"
    for name, kind, flag, value in re.findall(pattern, command("completions", "fish")):
        yield f"{name} {'--' if kind == 'l' else '-'}{flag}{' VALUE' if value else ''}"


def lines():
    parts = {
        "symbol": exported_symbols(),
        "c": c_declarations(),
        "python": python_signatures(),
        "flag": flags(),
    }
    return [f"{kind} {line}" for kind, found in parts.items() for line in found]


if __name__ == "__main__":
    print("\n".join(lines()))
