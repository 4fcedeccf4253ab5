from functools import cache

from policyloop.policies.flow.policy import FlowPolicy


@cache
def shipped_policy(task):
    """Loading one exports it to ONNX, and it keeps no state, so tests share it."""
    return FlowPolicy(task=task)
