"""What a user does with the output of `unstale doctor`."""

import json
import tomllib


def pasted(map_text, output):
    """The map, with each printed line in place of the one of its name."""
    lines = output.partition("whose price is too high.\n")[2].partition("\nThen run")[0]
    return merged(map_text, lines)


def merged(map_text, lines):
    return "\n".join(_dotted(_merged(tomllib.loads(map_text), tomllib.loads(lines))))


def _merged(old, new):
    return old | {k: _merged(old.get(k, {}), v) if isinstance(v, dict) else v for k, v in new.items()}


def _dotted(table, above=""):
    for key, value in table.items():
        name = above + json.dumps(key)
        yield from (
            _dotted(value, f"{name}.") if isinstance(value, dict) else [f"{name} = {json.dumps(value)}"]
        )


def line_of(path, text):
    """The place of a text, as `doctor` gives it."""
    (number,) = (at for at, line in enumerate(path.read_text().splitlines(), 1) if text in line)
    return f"{path.name}:{number}"
