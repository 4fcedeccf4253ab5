"""policyloop: a real-time control stack for robot policies. Everything that a program needs is exported here.

The packages `robot`, `policies`, `sim`, `hw` and `configs` lie at the top of the repository, and are
installed inside this one.
"""

from policyloop import released

# Python imports this package as it starts, and `typing` would slow that down. Without the annotation, some
# editors take the first branch for dead code.
TYPE_CHECKING: bool = False
if TYPE_CHECKING:
    from policyloop.robot import *  # noqa: F403
else:

    def __getattr__(name):
        from importlib import import_module

        if name in released.PACKAGES:
            return import_module(f"{__name__}.{name}")
        api = import_module(f"{__name__}.robot")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

    def __dir__():
        return [*__getattr__("__all__"), *released.PACKAGES]


released.install()
