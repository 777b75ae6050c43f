"""The five single-turn Python sets of the Berkeley Function Calling Leaderboard.

Patil et al., "The Berkeley Function Calling Leaderboard (BFCL): From Tool Use to Agentic Evaluation
of Large Language Models", ICML 2025. Calls are checked by the rules of the makers' `bfcl-eval`.
"""

import json
import re
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from evalharness.benchmarks.tool_calls import compared
from evalharness.core.paths import absolute
from evalharness.core.tool_calls import ToolCall, read_calls
from evalharness.data.problems import Problem
from evalharness.data.rows import read_values
from evalharness.errors import require
from evalharness.hub import Repo
from evalharness.tasks import Generate, Grade

HUB = "gorilla-llm/Berkeley-Function-Calling-Leaderboard"
SETS = ("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance")

# For a model that takes no tools. The last line and the stop string are for a raw model's sake.
PROMPT = """\
You can call these Python functions, which are described in JSON:

{functions}

Answer the request with every call that it needs, as one list, and write nothing else:
[function_name(parameter=value, other_parameter=value), other_function(parameter=value)]
If no function serves the request, or it lacks a value that one requires, say so and make no call.

Request: {request}
Reply:"""
STOP = "\nRequest:"

# BFCL's name for a type, then JSON Schema's and Python's.
_TYPES: dict[str, tuple[str, type]] = {
    "string": ("string", str),
    "any": ("string", str),
    "integer": ("integer", int),
    "float": ("number", float),
    "boolean": ("boolean", bool),
    "array": ("array", list),
    "tuple": ("array", list),
    "dict": ("object", dict),
}
_OPTIONAL = ""  # among an argument's accepted values
_IGNORED = re.compile(r"[ ,./\-_*^]")


def load(data_dir: str | None, options: Any, revision: str | None) -> tuple[list[Any], str]:
    if data_dir:
        folder = Path(absolute(data_dir), "bfcl")
        names, source = _file_names(_listing(folder)), str(folder)
        require(
            names,
            f"{folder} must hold BFCL_v4_<set>.json for {', '.join(SETS)}, and the answers under "
            "possible_answer/. Copy them from bfcl_eval/data, or leave out data_dir=.",
        )
    else:
        repo = Repo("dataset", HUB, revision, "use data_dir= (a folder that holds bfcl/)")
        cached = repo.cached()
        if cached and (names := _file_names(_listing(cached))):
            folder = cached
        else:
            names = _file_names(file.rfilename for file in repo.info().siblings)
            require(
                names, f"{HUB} lacks some of the five sets. Use data_dir= or dataset.revision=."
            )
            folder = repo.download(names)
        source = f"{HUB}@{folder.name}"
    return [row for pair in zip(SETS, names, strict=False) for row in _rows(folder, *pair)], source


def _listing(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*.json")]


def _file_names(listed: Iterable[str]) -> list[str]:
    """Each set's questions, then the answers. Version 3 has the same sets, one by another name."""
    present = set(listed)
    for version, simple in (("v4", "simple_python"), ("v3", "simple")):
        names = [f"BFCL_{version}_{name}.json" for name in (simple, *SETS[1:])]
        names += [f"possible_answer/{name}" for name in names[:-1]]
        if present.issuperset(names):
            return names
    return []


def _rows(folder: Path, name: str, file: str) -> Iterator[dict[str, Any]]:
    answers = {} if name == "irrelevance" else _by_id(folder / "possible_answer" / file)
    for key, row in _by_id(folder / file).items():
        require(key in answers or name == "irrelevance", f"{folder} has no answer to {key}.")
        yield {
            "id": f"{name}_{key.rpartition('_')[2]}",
            "messages": row["question"][0],
            "set": name,
            # As text, since Parquet would give each schema the fields of all the others.
            "functions": json.dumps(row["function"], ensure_ascii=False),
            "answer": json.dumps(
                answers[key]["ground_truth"] if answers else [], ensure_ascii=False
            ),
        }


def _by_id(path: Path) -> dict[str, Any]:
    return {row["id"]: row for row in read_values(path)}


def episode(problem: Problem, tools_as: str) -> Generator[Any, Any, Any]:
    functions = json.loads(problem.row["functions"])
    if tools_as == "native":
        response = yield Generate(problem.messages, tools_of(functions))
    else:
        # Not in a system turn, which some templates drop or refuse.
        *earlier, last = problem.messages
        listed = "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
        content = PROMPT.format(functions=listed, request=last["content"])
        response = yield Generate([*earlier, last | {"content": content}], stop=[STOP])
    return (yield Grade(response))


def tools_of(functions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    changed = (
        one | {"name": _undotted(one["name"]), "parameters": _json_schema(one["parameters"])}
        for one in functions
    )
    return [{"type": "function", "function": function} for function in changed]


def _undotted(name: str) -> str:
    """Hosted APIs refuse a name with a dot."""
    return name.replace(".", "_")


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    changed = schema | {"type": _TYPES[schema["type"]][0]}
    if "items" in schema:
        changed["items"] = _json_schema(schema["items"])
    if "properties" in schema:
        changed["properties"] = {k: _json_schema(one) for k, one in schema["properties"].items()}
    return changed


def grade(response: str, gold: str, row: dict[str, Any]) -> dict[str, Any]:
    functions = {function["name"]: function for function in json.loads(row["functions"])}
    tools = [tool["function"] for tool in tools_of(list(functions.values()))]
    dotted = [tool | {"name": name} for name, tool in zip(functions, tools, strict=True)]

    def fault(call: ToolCall, expected: ToolCall) -> str | None:
        return _fault(call.arguments, expected.arguments, functions[expected.name]["parameters"])

    expected = [ToolCall(*pair) for call in json.loads(gold) for pair in call.items()]
    return compared(read_calls(response, tools + dotted), expected, fault, _undotted)


def _fault(given: dict[str, Any], accepted: dict[str, Any], schema: dict[str, Any]) -> str | None:
    """`accepted` lists the right values of each argument."""
    needed = [name for name in accepted if _OPTIONAL not in accepted[name]]
    for name in (*schema["required"], *needed):
        if name not in given:
            return f"{name} is missing"
    for name, value in given.items():
        if name not in accepted or name not in schema["properties"]:
            return f"{name} is not expected"
        if fault := _value_fault(value, accepted[name], schema["properties"][name]):
            return f"{name}={value!r} {fault}"
    return None


def _value_fault(value: Any, accepted: list[Any], schema: dict[str, Any]) -> str | None:
    kind = _TYPES[schema["type"]][1]
    item_kind = _TYPES[schema["items"]["type"]][1] if kind is list else None
    if (schema["type"], type(value)) == ("tuple", tuple):
        value = list(value)
    elif (kind, type(value)) == (float, int) and abs(value) < 1e308:
        value = float(value)

    if type(value) not in (kind, _kind_of(accepted, kind)):
        return f"is not of the type {schema['type']}"
    if (
        item_kind
        and type(value) is list
        and not any(
            not isinstance(one, list)
            or all(type(item) in (item_kind, _kind_of(one, item_kind)) for item in value)
            for one in accepted
        )
    ):
        return f"has items that are not of the type {schema['items']['type']}"

    if _kind_of(accepted, kind) is not kind:  # Such a gold, like a variable's name, is exact.
        is_right = value in accepted
    elif kind is dict:
        is_right = any(_dict_matches(value, one) for one in accepted)
    elif item_kind is dict:
        is_right = any(
            len(one) == len(value) and all(map(_dict_matches, value, one)) for one in accepted
        )
    elif kind is list:
        is_right = list(map(_folded, value)) in [list(map(_folded, one)) for one in accepted]
    else:
        is_right = _folded(value) in map(_folded, accepted)
    return None if is_right else f"is not one of {accepted}"


def _kind_of(accepted: list[Any], otherwise: type) -> type:
    return next((type(one) for one in accepted if one != _OPTIONAL), otherwise)


def _dict_matches(given: Any, accepted: Any) -> bool:
    return (
        isinstance(given, dict)
        and isinstance(accepted, dict)
        and all(_folded(given[key]) in map(_folded, accepted.get(key, ())) for key in given)
        and all(key in given or _OPTIONAL in accepted[key] for key in accepted)
    )


def _folded(value: Any) -> Any:
    return _IGNORED.sub("", value).lower().replace("'", '"') if isinstance(value, str) else value
