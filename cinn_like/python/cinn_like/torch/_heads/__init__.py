"""A head with its loss: a matmul whose columns, the classes, go to a log-softmax or log-sum-exp.

Its logits, and the values of their size that follow, are often the largest tensors of a model. Yet
little is wanted of them: statistics for each row, and the gradients of the matmul's operands.
"""

from .chunks import loop_over_classes
from .marks import mark_heads
from .padding import pad_odd_classes

__all__ = ["loop_over_classes", "mark_heads", "pad_odd_classes"]
