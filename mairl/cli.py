"""The mairl command: parse the arguments, call a public function, and print its result."""

import json
import logging
import os
import sys
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from mairl.api.inspection import inspect
from mairl.cli import arguments
from mairl.errors import DivergedError, EnvError, MairlError
from mairl.evaluation.report.columns import table
from mairl.evaluation.report.results import Sweep
from mairl.utils.imports import importing_from
from mairl.utils.signals import Terminated

FAILED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143


def as_json(result: Any) -> dict[str, Any]:
    if isinstance(result, list):
        return {"envs": result}
    if isinstance(result, Path):
        return {"path": str(result), **inspect(result)}
    return result if isinstance(result, dict) else result.to_json()


def cell(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={cell(item).replace(', ', ',')}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)


def as_text(result: Any) -> str:
    if isinstance(result, list):
        shown = [name for name in result[0] if name != "agents"]
        rows = [shown, *([cell(row[name]) for name in shown] for row in result)]
        return table(rows, text_columns=len(shown))
    if isinstance(result, Path | dict):
        rows = [
            [key if index == 0 else "", line]
            for key, value in as_json(result).items()
            for index, line in enumerate(
                textwrap.wrap(cell(value), 80, break_long_words=False, break_on_hyphens=False)
            )
        ]
        return table(rows, text_columns=2)
    return str(result)


@contextmanager
def messages_on_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("mairl"), logging.StreamHandler(sys.stderr)
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("warning: %s", message)
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def show(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # the reader, such as head, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    try:
        options = arguments.parse(sys.argv[1:] if argv is None else argv)
        name, wants_json = options.pop("command"), options.pop("json", False)
        # A user's env may print, and may import modules from the current folder at any step.
        with messages_on_stderr(), redirect_stdout(sys.stderr), importing_from(Path.cwd()):
            result = arguments.COMMANDS[name](**options)
        show(json.dumps(as_json(result)) if wants_json else as_text(result))
    except MairlError as error:
        print(f"mairl: error: {error}", file=sys.stderr)
        return FAILED if isinstance(error, DivergedError | EnvError) else BAD_INPUT
    except KeyboardInterrupt as interrupt:
        print(f"mairl: interrupted. {interrupt}".rstrip(), file=sys.stderr)
        return TERMINATED if isinstance(interrupt, Terminated) else INTERRUPTED
    return FAILED if isinstance(result, Sweep) and result.failed else 0
