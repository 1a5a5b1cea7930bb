"""Parses and evaluates a user's condition over arrays of samples. It cannot run code."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
lazy from simpleeval import SimpleEval

from portfolio.core.timeseries import BoolArray, FloatArray

MAX_EXPRESSION_LENGTH = 1000  # characters
MAX_EXPRESSION_DEPTH = 40  # of the syntax tree, in which each operator and each call is a level

_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}
_FUNCTIONS = {"abs": np.abs, "min": np.minimum, "max": np.maximum}
_SYNTAX_HELP = "use point names, numbers, + - * /, comparisons, and, or, not, abs(x), min(x, y) and max(x, y)"


@dataclass(frozen=True)
class Expression:
    tree: ast.expr
    points: tuple[str, ...]  # in order of appearance

    def evaluate(self, samples: Mapping[str, FloatArray]) -> BoolArray:
        """Return where the condition holds, given arrays of equal length for all of `points`."""
        evaluator = SimpleEval(operators=_OPERATORS, functions=_FUNCTIONS, names=samples, allowed_attrs={})
        with np.errstate(all="ignore"):
            return np.asarray(evaluator.eval("", previously_parsed=self.tree), bool)

    def list_thresholds(self) -> list[tuple[str, float]]:
        """List each point that is compared directly with a number, with that number."""
        return [
            (name.id, float(constant.value))
            for node in ast.walk(self.tree)
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.cmpop)
            for name, constant in ((node.left, node.right), (node.right, node.left))
            if isinstance(name, ast.Name)
            and isinstance(constant, ast.Constant)
            and isinstance(constant.value, float)
        ]


@lru_cache(1024)
def parse_expression(text: str) -> Expression:
    """Parse `text`, or raise a ValueError that says what is wrong with it."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise ValueError(
            f"the expression has {len(text):,} characters; the limit is {MAX_EXPRESSION_LENGTH:,}"
        )
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise ValueError(f"{text!r:.100} is not a valid expression; {_SYNTAX_HELP}") from None
    points: dict[str, None] = {}
    converted = _convert(tree, points, depth=1)
    if not points:
        raise ValueError(f"{text!r:.100} names no point")
    if not isinstance(tree, ast.Compare | ast.BoolOp | ast.Name) and not isinstance(
        getattr(tree, "op", None), ast.Not
    ):
        raise ValueError(f"{text!r:.100} is a number, not a condition; compare it, as in `... > 3`")
    return Expression(converted, tuple(points))


def _convert(node: ast.expr, points: dict[str, None], depth: int) -> ast.expr:
    """Check a node against the allowed syntax, and add the names in it to `points`.

    Python's `and`, `or` and chained comparisons need one truth value, so they become binary operations.
    """
    if depth > MAX_EXPRESSION_DEPTH:
        raise ValueError(f"the expression is nested more than {MAX_EXPRESSION_DEPTH} levels deep")

    def convert(child: ast.expr) -> ast.expr:
        return _convert(child, points, depth + 1)

    match node:
        case ast.Name(name):
            points[name] = None
            return node
        case ast.Constant(int() | float() as value) if abs(value) < 1e30:
            return ast.Constant(float(value))
        case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
            return ast.UnaryOp(operator, convert(operand))
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return ast.BinOp(convert(left), operator, convert(right))
        case ast.BoolOp(operator, operands):
            return _join(operator, list(map(convert, operands)))
        case ast.Compare(left, operators, comparators) if all(type(one) in _OPERATORS for one in operators):
            operands = [convert(operand) for operand in (left, *comparators)]
            return _join(
                ast.And(), [_join(one, operands[index : index + 2]) for index, one in enumerate(operators)]
            )
        case ast.Call(ast.Name(name) as function, arguments, []) if (
            name in _FUNCTIONS and len(arguments) == _FUNCTIONS[name].nin
        ):
            return ast.Call(function, list(map(convert, arguments)), [])
    raise ValueError(f"{ast.unparse(node)!r:.100} is not allowed; {_SYNTAX_HELP}")


def _join(operator: ast.AST, operands: list[ast.expr]) -> ast.expr:
    return reduce(lambda left, right: ast.BinOp(left, operator, right), operands)  # type: ignore[arg-type]
