"""Keeping a checkpoint's own code from running, unless the user allows it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import NoReturn

from policyloop.robot.errors import ConfigError, setting


def refusal(what: str) -> ConfigError:
    allow = setting("policy.trust_remote_code", True)
    return ConfigError(f"{what} If you have read that code and trust it, give {allow}.")


@contextmanager
def remote_code(trusted: bool) -> Iterator[None]:
    """Decides for transformers whether a tokenizer or backbone may bring code. It holds for the process.

    Its own argument is not enough. LeRobot 0.6.1 passes True in several places, elsewhere transformers
    asks on the terminal, and it imports a kernel that a backbone's config names without asking.
    """
    if find_spec("transformers") is None:
        yield
        return
    modules = import_module("transformers.dynamic_module_utils")
    kernels = import_module("transformers.integrations.hub_kernels")
    refused: list[str] = []

    def refuse(what: str) -> NoReturn:
        refused.append(what)
        raise refusal(what)

    def refuse_class(name: str, *_: object, **__: object) -> NoReturn:
        refuse(f"The checkpoint needs '{name}', which is custom code of its tokenizer or backbone.")

    def refuse_kernel(name: str, *_: object, **__: object) -> NoReturn:
        refuse(f"The checkpoint's backbone asks for the kernel '{name}', which is code from the Hub.")

    with ExitStack() as undo:
        if trusted:
            _replace(undo, modules, input=lambda _question: "yes")
        else:
            _replace(undo, modules, TIME_OUT_REMOTE_CODE=0, get_class_in_module=refuse_class)
            _replace(undo, kernels, get_kernel=refuse_kernel, load_and_register_attn_kernel=refuse_kernel)
        try:
            yield
        except Exception as error:
            is_asked = not trusted and "trust_remote_code" in str(error)
            if isinstance(error, ConfigError) or not (refused or is_asked):
                raise
            what = "The checkpoint's tokenizer, backbone or processor needs custom code."
            raise refusal(refused[0] if refused else what) from error
    if refused:  # LeRobot caught the refusal and went on without that part.
        raise refusal(refused[0])


def _replace(undo: ExitStack, module: ModuleType, **values: object) -> None:
    for name, value in values.items():
        if hasattr(module, name):
            undo.callback(setattr, module, name, getattr(module, name))
        else:
            undo.callback(delattr, module, name)
        setattr(module, name, value)
