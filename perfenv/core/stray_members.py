"""Members of a problem that look as if they count, but that nothing would ever read."""

import dataclasses
import functools
import inspect
from types import CodeType, FunctionType

from perfenv.core.code_dependencies import CodeDependencies
from perfenv.core.user_code import is_ours

_METHODS = (
    "initial_state",
    "transition",
    "observe",
    "loss",
    "loss_gradient",
    "exposure",
    "exposure_jacobian",
    "metrics",
    "risk",
    "risk_gradient",
)
_VALUES = (
    "theta0",
    "bounds",
    "constraints",
    "observation_space",
    "mixing_rate",
    "optimum",
    "stable_point",
    "feedback_risk",
    "compiled",
    "autograd",
)
# One letter away from these are ordinary words, such as "cost", "disk" and "theta1".
_TOO_SHORT_TO_GUESS = ("loss", "risk", "theta0")
_ORDINARY_WORDS = ("exposures",)
_OTHER_NAMES = {
    "observe": ("observation", "get_observation", "get_obs"),
    "loss_gradient": ("loss_grad", "grad_loss"),
    "risk_gradient": ("risk_grad", "grad_risk"),
    "exposure_jacobian": ("exposure_jac", "exposure_gradient", "exposure_grad"),
    "bounds": ("lower_bound", "upper_bound", "lower_bounds", "upper_bounds", "theta_bounds"),
    "observation_space": ("obs_space",),
    "mixing_rate": ("mix_rate",),
    "autograd": ("autodiff", "use_autograd", "autogradient"),
}
_NEVER_ENDS = "A problem never ends: for episodes that do, write a Gymnasium env"
# The methods of an env or of a decision process, and what a problem has instead.
_ENV_METHODS = {
    "step": "The state moves by `transition`",
    "reset": "The state starts from `initial_state`",
    "reward": "The reward is minus `loss`",
    **dict.fromkeys(("done", "terminal", "terminated", "truncated"), _NEVER_ENDS),
}


@functools.lru_cache(256)
def stray_member(problem: type) -> str | None:
    """What is wrong with the first such member, and the remedy.

    A name that the problem's own code mentions is a helper, and so is one with an underscore first.
    """
    classes = [cls for cls in problem.__mro__[:-1] if not is_ours(cls.__module__)]
    declared: set[str] = set()
    for cls in classes:  # subclasses first: only a misspelt override leaves the base's in force
        members = _members(cls)
        declared |= members.keys()
        for name, value in members.items():
            remedy = None if name.startswith("_") else _remedy(name, value, declared)
            if remedy and name not in _mentioned(classes):
                return (
                    f"{cls.__name__}.{name} would be ignored. {remedy}. If it is only a helper, "
                    f"call it _{name}"
                )
    return None


def _members(cls: type) -> dict[str, object]:
    """With the fields that have a factory or no default, and so are not on the class."""
    fields = vars(cls).get("__dataclass_fields__", {})
    own = [fields[name] for name in inspect.get_annotations(cls) if name in fields]
    made = [field.name for field in own if field.default is dataclasses.MISSING]
    return dict.fromkeys(made) | dict(vars(cls))


def _remedy(name: str, value: object, declared: set[str]) -> str | None:
    if name in (*_METHODS, *_VALUES, *_ORDINARY_WORDS):
        return None
    is_method = isinstance(value, FunctionType | staticmethod | classmethod)
    if is_method and (remedy := _ENV_METHODS.get(name.removeprefix("is_"))):
        return remedy
    if name == "max_episode_steps":
        return "Give it to `gym.make`"
    for member in (*_METHODS, *_VALUES):
        if member in declared or (member in _METHODS and not is_method):
            continue
        word, meant = (text.lower().replace("_", "") for text in (name, member))
        near = member not in _TOO_SHORT_TO_GUESS and _one_slip_apart(word, meant)
        if word == meant or near or name in _OTHER_NAMES.get(member, ()):
            return f"Did you mean `{member}`? Rename it"
    return None


def _one_slip_apart(word: str, meant: str) -> bool:
    """A letter added, dropped or changed, or two swapped. Nobody mistypes the first."""
    if word[:1] != meant[:1]:
        return False
    while word and meant and word[0] == meant[0]:
        word, meant = word[1:], meant[1:]
    while word and meant and word[-1] == meant[-1]:
        word, meant = word[:-1], meant[:-1]
    return max(len(word), len(meant)) <= 1 or (len(word) == 2 and word == meant[::-1])


def _mentioned(classes: list[type]) -> set[str]:
    """The names and the strings in these classes' code, and in the user's code that it reaches."""
    packages = tuple(cls.__module__ for cls in classes)  # a problem may be in an installed package
    reached = CodeDependencies(*classes, packages=packages).reached
    codes = [code for code in reached if isinstance(code, CodeType) and not _is_generated(code)]
    used = (item for code in codes for item in (*code.co_names, *code.co_consts))
    parts = (part for item in used for part in (item if isinstance(item, tuple) else (item,)))
    return {part for part in parts if isinstance(part, str)}


def _is_generated(code: CodeType) -> bool:
    """What @dataclass writes, such as `__eq__`, names every field."""
    return code.co_name.startswith("__") and code.co_filename == "<string>"
