from tests.support import decode


def cause_of(payload, spec):
    """Why the column "a" refuses this record, which is then left out."""
    batch, (fault,) = decode([payload], {"a": spec})
    assert (len(batch["a"]), fault.record, fault.feature) == (0, 0, "a")
    return fault.cause
