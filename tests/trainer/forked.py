"""Processes that skip the ten seconds of importing torch and TRL.

They are forked from a server, which was itself forked when the tests were collected, before any had a thread.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import sys
import time
from contextlib import contextmanager, suppress

import sentence_transformers  # noqa: F401
import torch.distributed.run
from accelerate.commands import launch

import trainer.sft.warm_start
import trainer.training  # noqa: F401
from trainer.cli import main

_Process = multiprocessing.get_context("fork").Process


class Forked:
    def __init__(self, work, *arguments):
        self.pid = _ask((work, arguments, dict(os.environ), os.getcwd()))  # noqa: PTH109

    @property
    def status(self):
        """None while it runs."""
        return _ask(self.pid)

    def wait(self):
        while self.status is None:
            time.sleep(0.05)
        return self.status


@contextmanager
def forked(work, *arguments, errors):
    """Its standard error goes to the file `errors`."""
    process = Forked(_with_errors_in, errors, work, *arguments)
    try:
        yield process
    finally:
        if process.status is None:
            os.killpg(process.pid, signal.SIGKILL)


def trainer_command(arguments):
    sys.exit(main([str(each) for each in arguments[1:]]))


def transformers_command(arguments):
    sys.argv[1:] = arguments
    runpy.run_module("transformers.cli.transformers", run_name="__main__")


def launched(arguments, errors):
    """`accelerate launch`, with its own reading of the config. Only the start of each rank is ours."""
    with forked(_launch, [str(each) for each in arguments], errors=errors) as process:
        assert process.wait() == 0, errors.read_text()[-5000:]


def _launch(arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.run.run = _fork_ranks
    launch.launch_command(launch.launch_command_parser().parse_args(arguments))


def _fork_ranks(options):
    ranks = [_Process(target=_rank, args=(index, options)) for index in range(int(options.nproc_per_node))]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))


def _rank(index, options):
    os.environ |= dict.fromkeys(["RANK", "LOCAL_RANK"], str(index))
    os.environ |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], options.nproc_per_node)
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": options.master_port}
    sys.argv[1:] = options.training_script_args
    runpy.run_module(options.training_script, run_name="__main__")


def _with_errors_in(errors, work, *arguments):
    sys.stderr = errors.open("w", buffering=1)
    os.dup2(sys.stderr.fileno(), 2)
    work(*arguments)


def _ask(request):
    _CHANNEL.send(request)
    return _CHANNEL.recv()


def _serve(channel):
    gc.freeze()
    started = {}
    while True:
        if isinstance(request := channel.recv(), int):
            channel.send(started[request].exitcode)
        else:
            (process := _Process(target=_begin, args=request)).start()
            started[process.pid] = process
            channel.send(process.pid)


def _begin(work, arguments, variables, folder):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    work(*arguments)


_CHANNEL, _theirs = multiprocessing.Pipe()
if os.fork() == 0:
    _CHANNEL.close()
    with suppress(BaseException):  # such as the end of the tests, which closes the channel
        _serve(_theirs)
    os._exit(0)
_theirs.close()
