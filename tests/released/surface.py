"""What a release offers, as data, and the ways in which later code can break it.

A surface maps each name to its traits. It is stored as one line for each name:

    failarium.replay(matching): accepts "loose", accepts "strict", keyword

Most traits are promises, which a later release may add but never drop. Three are not:

- `required` is a demand on the caller, so the break is to add it.
- `gives TYPE` is a type that the caller must handle, so the break is to add one.
- `untyped` marks a Python parameter whose hint rules nothing out, and promises nothing.
"""

import json
import re
from pathlib import Path

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/python.txt"))

_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
# The last step of a name: a parameter in brackets, an item, a member or a word of a command line.
_LAST_STEP = re.compile(r"(\([^()]*\)|\[\]|[. ][^. ()]+)$")


def json_type(value):
    return _JSON_TYPES[type(value)]


def accepts_choice(value):
    """Return the trait of an input that accepts this one value."""
    return f"accepts {json.dumps(value)}"


def write(surface, path):
    lines = [f"{name}: {', '.join(sorted(surface[name]))}".rstrip() for name in sorted(surface)]
    path.write_text("\n".join(lines) + "\n")


def read(path):
    surface = {}
    for line in path.read_text().splitlines():
        name, _, traits = line.partition(":")
        surface[name] = set(traits.strip().split(", ")) - {""}
    return surface


def breaks(released, current):
    """Return one sentence for each way in which `current` breaks a user of `released`."""
    found = []
    for name, traits in released.items():
        if name in current:
            found += [f"{name} {change}" for change in _changes(traits, current[name])]
        elif _owner(name) in current or _owner(name) not in released:
            # The members of something that is gone would only repeat the news.
            found.append(f"{name} is gone")
    for name, traits in current.items():
        was_required = "required" in released.get(name, ())
        # Something new may require what it likes, since no old program uses it.
        if "required" in traits and not was_required and _owner(name) in released:
            found.append(f"{name} is newly required")
    return sorted(found)


def _owner(name):
    owner = _LAST_STEP.sub("", name)
    return None if owner == name else owner


def _changes(before, now):
    for trait in before - now - {"required", "untyped"}:
        if not trait.startswith("gives ") and not _is_covered(trait, now):
            yield f"lost the trait: {trait}"
    gave = {trait for trait in before if trait.startswith("gives ")}
    # A value that was only ever null says nothing about its type.
    if gave - {"gives null"}:
        for trait in now - gave:
            if trait.startswith("gives "):
                yield f"now {trait}"


def _is_covered(trait, now):
    """Return whether a wider type in `now` accepts all that `trait` did."""
    if not trait.startswith("accepts "):
        return False
    accepted = trait.removeprefix("accepts ")
    if accepted not in (*_JSON_TYPES.values(), "anything"):
        accepted = json_type(json.loads(accepted))
    wider = {f"accepts {accepted}", "accepts anything", "untyped"}
    if accepted == "integer":
        wider.add("accepts number")
    return bool(wider & now)
