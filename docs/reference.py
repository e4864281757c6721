"""Prints `api.md` from the source: python docs/reference.py > docs/api.md"""

import inspect
import re
from itertools import groupby

import limner

_HEAD = """# API reference

Everything here is `limner.NAME`, and is kept stable from release to release. An image argument takes
limner's own types, a SimpleITK or nibabel image, or a NumPy array with `spacing=`. A mistake raises
`InputError`, and warnings go to the logger `limner`. `make docs` writes this page from the source."""
_OPAQUE = ("MotionModel", "ShapeModel", "SliceModel")  # their parts may change
_SECTIONS = ("Jobs", "Files", "Types and results")


def _text(thing: object) -> str:
    own = inspect.cleandoc(thing.__doc__ or "").replace("``", "`")
    if own.startswith(f"{getattr(thing, '__name__', '')}("):  # a dataclass's stand-in
        return ""
    text, *sections = re.split(r"\n\n(\w+):\n", own)
    arguments = dict(zip(sections[::2], sections[1::2], strict=True)).get("Args", "")
    listed = re.sub(r"(?m)^    (\w+):", r"- `\1`:", arguments).replace(" " * 8, "  ")
    return f"{text}\n\n{listed}".strip()


def _call(name: str, function: object) -> str:
    signature = inspect.signature(function)
    plain = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return f"`{name}{signature.replace(parameters=plain, return_annotation=signature.empty)}`"


def _members(kind: type) -> list[str]:
    source = inspect.getsource(kind)
    fields = re.findall(
        r"(?m)((?:^    #: .*\n)*)^    ([a-zA-Z]\w*)(?:: | = )(?!.*repr=False)", source.split("\n    def ")[0]
    )
    found = [(f"`{name}`", note.replace("#:", "").replace("``", "`")) for note, name in fields]
    for name, member in vars(kind).items():
        if name[0] != "_" and re.search(rf"def {name}\b", source):
            is_property = not callable(getattr(kind, name))
            title = f"`{name}`" if is_property else _call(name, getattr(kind, name))
            found.append((title, _text(member if is_property else getattr(kind, name)).split("\n\n")[0]))
    plain = ", ".join(title for title, note in found if not note)
    return [f"- {plain}"] * bool(plain) + [
        f"- {title}: {' '.join(note.split())}" for title, note in found if note
    ]


def _section(name: str) -> int:
    return 2 if name[0].isupper() else int(name.startswith(("read", "write", "save")))


def reference() -> str:
    parts = [_HEAD]
    for section, names in groupby(sorted(limner.__all__, key=lambda name: (_section(name), name)), _section):
        parts.append(f"## {_SECTIONS[section]}")
        for name in names:
            thing = getattr(limner, name)
            is_class = inspect.isclass(thing)
            by_hand = not is_class or "def __init__" in inspect.getsource(thing)
            members = "\n".join(_members(thing)) if is_class and name not in _OPAQUE else ""
            parts += [f"### {name}", _call(name, thing) if by_hand else "", _text(thing), members]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
