"""One call of a transform, the same in a thread and in a process."""

from collections.abc import Callable, Coroutine
from typing import Any

import numpy as np

from ...codec.arrays import Batch

Transform = Callable[[Any, Any], Any]


def call_transform(transform: Transform, batch: Batch, key: int) -> Any:
    try:
        result = transform(batch, np.random.Generator(np.random.PCG64(key)))
    except (StopIteration, StopAsyncIteration) as error:  # which would end the `for` quietly
        raise RuntimeError(f"transform raised {type(error).__name__}") from error
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next is None:  # it was never entered
            raise TypeError(
                f"transform must be a function of (batch, rng), even if it ignores rng: {error}"
            ) from None
        raise
    if isinstance(result, Coroutine):
        result.close()
        raise TypeError("transform runs in worker threads, so it must be a plain function")
    if result is None:
        raise TypeError("transform returned None; it must return the batch")
    return result
