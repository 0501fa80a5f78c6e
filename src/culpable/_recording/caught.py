"""Whether the application caught an exception of its own class by name, and so by design."""

import sys

from culpable._model.bytecode import is_own_module


def was_caught_by_name(error: BaseException) -> bool:
    """Whether the function that caught an exception names its class, and that is the application's.

    Ask once the exception has been dealt with: its traceback then begins where it was caught.
    """
    if error.__traceback__ is None:
        return False
    catcher = error.__traceback__.tb_frame
    code = catcher.f_code
    names = {*code.co_names, *code.co_freevars, *code.co_cellvars}
    home = str(catcher.f_globals.get("__name__"))
    return any(kind.__name__ in names and _is_own(kind, home) for kind in type(error).__mro__)


def _is_own(kind: type, home: str) -> bool:
    """Whether a class is from the same package as the module `home`, or from no installed one."""
    module = str(kind.__module__)
    if not is_own_module(module):
        return False
    if module.partition(".")[0] == home.partition(".")[0]:
        return True
    file = str(getattr(sys.modules.get(module), "__file__", ""))
    return "site-packages" not in file and "dist-packages" not in file
