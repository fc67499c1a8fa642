"""Arguments in, exit status out."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from sigcli import __version__
from sigcli.cli.process import prepare_process
from sigcli.core.errors import InputError, suggest
from sigcli.report import console

JOB_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

ABOUT = "Optimal stopping and stochastic control with path signatures."
COMMANDS = {
    "run": "fit a rule and score it on fresh paths; with -m, a sweep",
    "book": "price a file of options, with their Greeks and totals",
    "calibrate": "fit a model to option quotes, ready for run",
    "estimate": "take H and the vol-of-vol from a history of variances or prices",
    "list": "show every model, payoff, solver and experiment; with a name, its keys",
    "resume": "run the jobs of a folder that have no good result",
    "report": "redraw a folder's tables and plots",
    "evaluate": "score a stored rule, unchanged, under other settings",
    "apply": "show what a stored rule does along an observed path",
}
EXAMPLES = """examples:
  sigcli run model=rough_heston payoff.strike=105
  sigcli run -m solver=linear_control model.hurst=1/4,1/2 signature.depth=2,3
  sigcli run experiment=table1
  sigcli book book.csv model=rough_heston valuation_date=2027-01-04
  sigcli calibrate quotes.csv model=rough_heston
  sigcli list heston                            explains each key of an option
  sigcli run solver=deep_control --cfg job      shows the whole config

exit status: 0 done, 1 a job failed, 2 bad input, 130 interrupted"""


def main(argv: Sequence[str] | None = None) -> int:
    prepare_process()
    try:
        options = _parse(list(sys.argv[1:] if argv is None else argv))
        from sigcli.cli import commands

        succeeded = getattr(commands, f"{options.command}_command")(options)
        sys.stdout.flush()
    except InputError as error:
        console.errors(error.problems)
        return BAD_INPUT
    except KeyboardInterrupt:
        console.errors(["interrupted"])
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has what it wanted, as in `sigcli list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        console.errors([str(error)])
        return JOB_FAILED
    return 0 if succeeded else JOB_FAILED


class _Parser(ArgumentParser):
    def __init__(self, name: str, description: str, epilog: str | None = None) -> None:
        super().__init__(name, None, description, epilog, [], RawDescriptionHelpFormatter)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _parse(arguments: list[str]) -> Namespace:
    # Hydra's completion scripts call the program with this flag and no command.
    if arguments[:1] in (["-sc"], ["--shell-completion"]):
        arguments.insert(0, "run")
    command = arguments[0] if arguments else "--help"
    if command not in COMMANDS:
        listing = "\n".join(f"  {name:<10}{text}" for name, text in COMMANDS.items())
        parser = _Parser("sigcli", f"{ABOUT}\n\ncommands:\n{listing}", EXAMPLES)
        parser.usage = "sigcli COMMAND [options] [key=value ...]"
        parser.add_argument("--version", action="version", version=f"sigcli {__version__}")
        parser.parse_known_args([command])
        raise InputError(f"'{command}' is not a command; {suggest(command, COMMANDS)}")
    return _command_parser(command).parse_intermixed_args(arguments[1:], Namespace(command=command))


def _pairs(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",")]
    if not all(name and header for name, _, header in pairs):
        raise ArgumentTypeError(f"'{text}' must read like price=Close,time=Date")
    return {name.strip(): header for name, _, header in pairs}


def _command_parser(command: str) -> ArgumentParser:
    parser = _Parser(f"sigcli {command}", COMMANDS[command], EXAMPLES if command == "run" else None)
    add = parser.add_argument
    add("--config-dir", "-cd", type=Path, help="a folder with your own classes and YAML files")
    if command == "list":
        add("name", nargs="?", help="an option such as heston, a group, or job, paths or signature")
    elif command in ("book", "calibrate", "estimate"):
        add("file", type=Path, help=f"CSV or Parquet; `sigcli list {command}` explains the keys")
    elif command != "run":
        add("folder", type=Path, help="the folder of an earlier run")
    if command in ("run", "evaluate", "book", "calibrate", "estimate"):
        add("overrides", nargs="*", metavar="key=value", help="Hydra overrides")
        add("--multirun", "-m", action="store_true", help="sweep over values such as seed=1,2,3")
        add("--cfg", "-c", choices=["job", "hydra", "all"], help="show the config and stop")
        add("--resolve", action="store_true", help="with --cfg, resolve interpolations")
        add("--package", "-p", help="with --cfg, show only this section")
        topics = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
        add("--info", "-i", nargs="?", const="all", choices=topics, help="show Hydra's internals")
        completion = 'eval "$(sigcli -sc install=bash)"'
        add("--shell-completion", "-sc", action="store_true", help=completion)
    if command == "resume":
        add("overrides", nargs="*", metavar="key=value", help="such as hydra/launcher=joblib")
        add("--mix-versions", action="store_true", help="go on although the code has changed")
    if command == "apply":
        add("file", type=Path, help="one path: a row a time, a column a channel")
        add("--columns", type=_pairs, help="the file's headers, as in price=Close,time=Date")
        add("--delimiter", help="of a CSV file, where it is ambiguous")
        add("--decimal", choices=[".", ","], help="the decimal mark, where it is ambiguous")
    return parser
