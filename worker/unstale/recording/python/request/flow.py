"""What running code will do with the value that it is being handed, as far as its source shows.

No method of a string hears of `re.match(pattern, address)`, and none can tell an f-string for a log from
one for a page. The source can. Whatever is not recognised here counts as a use.
"""

import ast
import linecache
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType


class Fate(IntEnum):
    LOGGED = 0  # or dropped
    KEPT = 1  # put where the source does not show who takes it out
    USED = 2


Ends = frozenset[Fate | None]  # None: it is returned, so the caller's source has the answer

_KEPT, _USED, _RETURNED = Ends({Fate.KEPT}), Ends({Fate.USED}), Ends({None})
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_HOLDERS = ast.Await | ast.BoolOp | ast.Dict | ast.List | ast.Tuple | ast.Starred | ast.keyword
_PARTS = frozenset({"host", "port", "decode", "split", "rsplit", "strip", "partition", "rpartition"})
# These match the name of what is called, such as `logger.info`.
_LOGS = re.compile(
    r"print|(?!messages\.).*\.(debug|info|warning|error|exception|critical|log)"
    r"|.*(log|stdout|stderr|errors)\w*\W*\.write"
)
_STORES = re.compile(r"(.*\.)?(append|put|update|set|setattr|(set|bind)_\w+|(\w*_)?log(_\w*)?)")
_COPIES = re.compile(r"(.*\.)?(dict|bind|(?!\w*Response)[A-Z]\w*)")
_MAKES_TEXT = re.compile(r"str|repr|.*\.(dumps|format|join)")


def fate(frames: Iterable[FrameType]) -> Fate:
    """`frames` are the one that is handed the value, and then its callers."""
    worst = Fate.LOGGED
    for frame in frames:
        ends = _ends(frame.f_code, frame.f_code.co_filename, frame.f_lasti)
        worst = max([worst, *(end for end in ends if end)])
        if None not in ends:
            return worst
    return Fate.USED


def is_discarded(frame: FrameType) -> bool:
    """Whether the call that the frame is making is a statement, whose result goes nowhere."""
    return _is_discarded(frame.f_code, frame.f_code.co_filename, frame.f_lasti)


# Code objects from different files can be equal, so the caches take the file's name too.
@lru_cache(maxsize=1024)
def _is_discarded(code: CodeType, path: str, offset: int) -> bool:
    source = _source(path)
    return any(map(source.is_statement, source.running(code, offset)))


@lru_cache(maxsize=1024)
def _ends(code: CodeType, path: str, offset: int) -> Ends:
    try:
        source = _source(path)
        nodes = source.running(code, offset)
        return Ends().union(*map(source.begin, nodes)) if nodes else _USED
    except Exception:  # such as a RecursionError, from a long expression. The site is reading a dictionary
        return _USED


class _Source:
    def __init__(self, tree: ast.AST) -> None:
        self._parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}

    def running(self, code: CodeType, offset: int) -> list[ast.expr]:
        """The expressions at an instruction. One in a chain of calls may start on a later line."""
        line, end_line, column, end_column = next(islice(code.co_positions(), offset // 2, None))
        ending = [
            node
            for node in self._parents
            if isinstance(node, ast.expr) and (node.end_lineno, node.end_col_offset) == (end_line, end_column)
        ]
        exact = [node for node in ending if (node.lineno, node.col_offset) == (line, column)]
        return exact or [node for node in ending if isinstance(node, ast.Call | ast.Attribute)]

    def is_statement(self, node: ast.AST) -> bool:
        parent = self._parents[node]
        return self.is_statement(parent) if isinstance(parent, ast.Await) else isinstance(parent, ast.Expr)

    def begin(self, node: ast.expr) -> Ends:
        if isinstance(getattr(node, "ctx", None), ast.Store):  # it is being unpacked
            return self._assigned(node, frozenset())
        if isinstance(node, ast.Call) and self._logs(node):
            return Ends()
        if isinstance(node, ast.Dict) or (
            isinstance(node, ast.Call) and re.fullmatch(r"dict|.*\.update", ast.unparse(node.func))
        ):
            return _KEPT  # the whole environ is being copied
        return self._follow(node, frozenset())

    def _follow(self, node: ast.AST, names: frozenset[str]) -> Ends:
        """`names` are the variables that the value has passed through already."""
        match parent := self._parents[node]:
            case ast.If() | ast.IfExp() if parent.test is node:
                return Ends()  # only whether there is an address
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]) | ast.UnaryOp(op=ast.Not()):
                return Ends()
            case ast.Return() | ast.Lambda():
                return _RETURNED
            case ast.Assign(targets=targets):
                return Ends().union(*(self._assigned(target, names) for target in targets))
            case ast.AnnAssign(target=target):
                return self._assigned(target, names)
            case ast.NamedExpr(target=target):
                return self._assigned(target, names) | self._follow(parent, names)
            case ast.DictComp() | ast.ListComp():
                return _KEPT
            case ast.FormattedValue() | ast.JoinedStr() | ast.BinOp():
                return self._as_text(parent, names)
            case ast.Attribute(attr=part) if part in _PARTS:
                return self._follow(parent, names)
            case ast.Subscript(value=whole) | ast.Call(func=whole) if whole is node:
                return self._follow(parent, names)
            case ast.Call():
                return self._passed(parent, names)
        return self._follow(parent, names) if isinstance(parent, _HOLDERS | ast.IfExp) else _USED

    def _passed(self, call: ast.Call, names: frozenset[str]) -> Ends:
        called = ast.unparse(call.func)
        if self._logs(call):
            return Ends()
        if _MAKES_TEXT.fullmatch(called):
            return self._as_text(call, names)
        if called.endswith(".get") and len(call.args) == 2 and isinstance(call.args[0], ast.Constant):
            return self._follow(call, names)  # the default of another lookup
        if _COPIES.fullmatch(called) or (_STORES.fullmatch(called) and self.is_statement(call)):
            return _KEPT
        return _USED

    def _as_text(self, node: ast.AST, names: frozenset[str]) -> Ends:
        """New text is a plain string, whose use no one would hear of."""
        return _USED if self._follow(node, names) else Ends()

    def _logs(self, call: ast.Call) -> bool:
        return self.is_statement(call) and bool(_LOGS.fullmatch(ast.unparse(call.func)))

    def _assigned(self, target: ast.expr, names: frozenset[str]) -> Ends:
        if isinstance(target, ast.Tuple | ast.List):
            return Ends().union(*(self._assigned(part, names) for part in target.elts))
        if not isinstance(target, ast.Name) or not (function := next(self._functions(target), None)):
            return _KEPT
        if target.id in names:
            return Ends()
        ends = Ends()
        for node in ast.walk(function):
            if isinstance(node, ast.Global | ast.Nonlocal) and target.id in node.names:
                ends |= _KEPT
            elif isinstance(node, ast.Name) and node.id == target.id and isinstance(node.ctx, ast.Load):
                found = self._follow(node, names | {target.id})
                ends |= _USED if None in found and next(self._functions(node)) is not function else found
        return ends

    def _functions(self, node: ast.AST) -> Iterator[ast.AST]:
        """Those around a node, from the inside out."""
        while parent := self._parents.get(node):
            if isinstance(node := parent, _FUNCTIONS):
                yield node


@lru_cache(maxsize=8)
def _source(path: str) -> _Source:
    try:
        return _Source(ast.parse("".join(linecache.getlines(path))))
    except (SyntaxError, ValueError):  # a compiled template
        return _Source(ast.parse(""))
