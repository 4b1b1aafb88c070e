"""Lists what is public: Python names, commands and HTTP routes. Run it to record a release."""

import dataclasses
import enum
import importlib
import inspect
import sys

import pydantic
import typer

from treadle_cli.main import app
from treadle_controller.api import create_app

MODULES = (
    "treadle_controller.entries",
    "treadle_controller.fabric",
    "treadle_controller.plan",
    "treadle_controller.state",
    "treadle_core.client",
    "treadle_core.errors",
    "treadle_core.profiles",
    "treadle_core.program",
    "treadle_host",
    "treadle_host.roce",
    "treadle_host.roce.live",
    "treadle_lab.live.lab",
    "treadle_lab.live.launch",
    "treadle_lab.sim",
    "treadle_lab.sim.workloads",
    "treadle_switch",
)


def commands(command=None, name="treadle"):
    """Yield each command with its words."""
    command = command or typer.main.get_command(app)
    yield name, command
    for word, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{name} {word}")


def surface(modules=MODULES):
    """Return each public thing with its parts. A part that ends in `=` is optional."""
    found = {}
    for name in modules:
        module = importlib.import_module(name)
        for member in getattr(module, "__all__", None) or _own_names(module):
            found |= _described(f"{name}.{member}", getattr(module, member))
    for name, command in commands():
        positional = [p for p in command.params if p.param_type_name == "argument"]
        flags = [p for p in command.params if p not in positional]
        found[name] = [p.name + "=" * (not p.required) for p in positional] + ["*"]
        found[name] += [
            o + "=" * (not p.required) for p in flags for o in p.opts + p.secondary_opts
        ]
    api = create_app(None, None).openapi()
    for path, methods in api["paths"].items():
        for method, route in methods.items():
            query = [each for each in route.get("parameters", ()) if each["in"] == "query"]
            parts = [each["name"] + "=" * (not each["required"]) for each in query]
            found[f"{method.upper()} {path}"] = ["*", *parts]
    for name, schema in api["components"]["schemas"].items():
        found[f"JSON {name}"] = ["*", *(f"{key}=" for key in schema.get("properties", ()))]
    return found


def breaks(old, new):
    """Tell whether a caller of `old` could fail on `new`. Parts after `*` go by name alone."""

    def ordered(parts):
        return [part.rstrip("=") for part in parts[: [*parts, "*"].index("*")]]

    required = {part for part in new if not part.endswith("=") and not part.startswith("*")}
    names = {part.rstrip("=") for part in new} | {"*"}
    return (
        ordered(new)[: len(ordered(old))] != ordered(old)
        or any(part.rstrip("=") not in names for part in old)
        or not required <= set(old)
    )


def _own_names(module):
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value)))
        and value.__module__ == module.__name__
    ]


def _described(name, value):
    found = {name: _parameters(value)}
    if inspect.isclass(value):
        members = {k for c in value.__mro__ if c.__module__.startswith("treadle") for k in vars(c)}
        if dataclasses.is_dataclass(value) or issubclass(value, tuple | pydantic.BaseModel):
            members -= {part.rstrip("=") for part in found[name]} | {"model_config"}
        for member in sorted(each for each in members if not each.startswith("_")):
            found[f"{name}.{member}"] = _parameters(getattr(value, member))
    return found


def _parameters(value):
    if not callable(value) or isinstance(value, enum.EnumType):
        return []
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # an exception with no __init__ of its own
        return []
    parts = []
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.KEYWORD_ONLY) and "*" not in parts:
            parts.append("*")
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name != "self":
            parts.append(each.name + "=" * (each.default is not each.empty))
    return parts


if __name__ == "__main__":
    for thing, its_parts in surface(sys.argv[1:] or MODULES).items():
        print(f"{thing}: {' '.join(its_parts)}".strip())
