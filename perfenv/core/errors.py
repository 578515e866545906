"""The errors that perfenv adds to Python's."""


class CompileError(TypeError):
    """A problem says `compiled = True`, but one of its methods does not compile."""


class InPythonWarning(RuntimeWarning):
    """An agent that was meant to be compiled runs in Python."""


class SlowDifferencesWarning(RuntimeWarning):
    """Finite differences stand in for a derivative, at a cost that a user would not expect."""


class UnsuitableError(ValueError):
    """This agent cannot learn on this env, whatever its settings."""


class DivergedError(ArithmeticError):
    """θ has blown up. The message says after how many samples, and which setting to change."""


def is_divergence(error: BaseException | None) -> bool:
    """Whether numbers blew up. A division by zero is a fault in the code instead."""
    return isinstance(error, ArithmeticError) and not isinstance(error, ZeroDivisionError)
