"""GitHub's OpenAPI description, from its makers' npm package, cut down and kept in a cache."""

import fcntl
import functools
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from jsonschema import Draft4Validator
from platformdirs import user_cache_path

PACKAGE = "@octokit/openapi@24.0.0"
KEPT = (
    r"/user|/repos/\{owner\}/\{repo\}"
    r"(|/(issues|pulls|branches|commits|collaborators|actions/jobs)(/.*)?)"
)
PLACEHOLDERS = {"string": "x", "integer": 1, "number": 1, "boolean": False, "array": []}


@functools.cache
def description():
    cache = user_cache_path("loopx-fleet", ensure_exists=True)
    path = cache / f"github-{PACKAGE.rpartition('@')[2]}.json"
    with (cache / "github.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            path.with_suffix(".part").write_text(json.dumps(_fetch()))
            path.with_suffix(".part").rename(path)
    return json.loads(path.read_text())


def _fetch():
    assert shutil.which("npm"), f"npm is missing: the tests fetch {PACKAGE} with it, once"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", "--silent", PACKAGE], cwd=folder, check=True)
        with tarfile.open(next(Path(folder).glob("*.tgz")), "r|gz") as archive:
            member = next(m for m in archive if m.name.endswith("/api.github.com.json"))
            whole = json.load(archive.extractfile(member))
    paths = {path: item for path, item in whole["paths"].items() if re.fullmatch(KEPT, path)}
    parts = {name: whole["components"][name] for name in ("schemas", "parameters", "responses")}
    return {"paths": paths, "components": parts}


class Operation:
    """One method of one path. Its checks raise on whatever the description does not allow."""

    def __init__(self, method, path):
        self._definition = _resolved(description()["paths"][path][method.lower()])

    def check_request(self, query, body):
        allowed = {p["name"]: p["schema"] for p in self._definition.get("parameters", ())}
        for name, text in query.items():
            assert name in allowed, f"{name} is not a parameter"
            _validate(int(text) if allowed[name].get("type") == "integer" else text, allowed[name])
        if body is not None:
            schema = self._definition["requestBody"]["content"]["application/json"]["schema"]
            assert body.keys() <= schema["properties"].keys(), f"unknown fields in {list(body)}"
            _validate(body, schema)

    def reply(self, status, facts):
        """The facts, with every other required field filled in, and validated."""
        schema = self._definition["responses"][str(status)]["content"]["application/json"]["schema"]
        filled = _filled(schema, facts)
        _validate(filled, schema)
        return filled


def _validate(value, schema):
    Draft4Validator(schema).validate(value)


def _resolved(node):
    """With references replaced, and OpenAPI's `nullable` written as JSON Schema has it."""
    if isinstance(node, list):
        return [_resolved(each) for each in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _component(*node["$ref"].split("/")[2:])
    plain = {k: _resolved(v) for k, v in node.items() if k not in ("examples", "headers")}
    return {"anyOf": [{"type": "null"}, plain]} if plain.pop("nullable", False) else plain


@functools.cache
def _component(kind, name):
    return _resolved(description()["components"][kind][name])


_UNSAID = object()


def _filled(schema, facts=_UNSAID):
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        named = facts.keys() if isinstance(facts, dict) else {None}
        fitting = (each for each in choices if named <= each.get("properties", {}).keys())
        return _filled(choices[0] if facts is _UNSAID else next(fitting, choices[-1]), facts)
    if facts is _UNSAID and schema.get("type") != "object":
        return schema["enum"][0] if "enum" in schema else PLACEHOLDERS.get(schema.get("type"))
    if isinstance(facts, list):
        return [_filled(schema["items"], each) for each in facts]
    if facts is not _UNSAID and not isinstance(facts, dict):
        return facts
    facts, fields = {} if facts is _UNSAID else facts, schema.get("properties", {})
    assert facts.keys() <= fields.keys(), f"GitHub has no {facts.keys() - fields.keys()} here"
    names = [*schema.get("required", ()), *facts]
    return {name: _filled(fields.get(name, {}), facts.get(name, _UNSAID)) for name in names}
