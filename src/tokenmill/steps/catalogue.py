"""Finding the steps: every `Step` in a module of this package is one."""

import importlib
import pkgutil
from functools import cache

from tokenmill import steps
from tokenmill.tasks import STAGES, Step, Task


@cache
def all_steps() -> list[Step]:
    """In the order of their stages."""
    modules = pkgutil.walk_packages(steps.__path__, f"{steps.__name__}.")
    values = (vars(importlib.import_module(module.name)).values() for module in modules)
    found = dict.fromkeys(value for some in values for value in some if isinstance(value, Step))
    return sorted(found, key=lambda step: STAGES.index(step.stage))


def step_of(task: Task) -> Step:
    module, _, name = task.step.partition(":")
    found: Step = getattr(importlib.import_module(module), name)
    return found
