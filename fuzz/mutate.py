"""Changes one value of the JSON in an input, since changing bytes seldom leaves it JSON."""

import json

_NUMBERS = [0, 1, -1, 2, 3, 7, 12, 13, 100, 2**31 - 1, 2**31, 2**62, 2**63, 2**64, 10**400]
_OTHERS = [None, True, False, 0.5, 1e308, float("inf"), float("nan"), [], {}, [[]], [0, 2**40]]
_WORDS = ["", "\0", "\ud800", "9", "gzip", "pad", "drop", "bytes", "object", "V0", "U1", "i4,i4"]
_WORDS += ["fixed", "padded", "raw", "serialized_tensor", "feature_list", "encoded_image", "text"]
_KEYS = ["key", "default", "length", "value", "shape", "spec", "size", "mean", "std", "crop"]


def mutated_json(data, rng):
    """`data` with its first JSON object changed, or None if it has none."""
    before, brace, rest = data.decode("latin-1").partition("{")
    try:
        root, end = json.JSONDecoder().raw_decode(brace + rest)
        places = list(_places(root)) or [(root, "type")]
    except (ValueError, RecursionError):
        return None
    owner, key = rng.choice(places)
    other, other_key = rng.choice(places)
    value = rng.choice(rng.choice([_NUMBERS, _NUMBERS, _OTHERS, _WORDS]))
    action = rng.randrange(8) if root else 7
    if action == 0:
        del owner[key]
    elif action == 1:
        owner[key] = json.loads(json.dumps(other[other_key]))
    elif action == 2 and isinstance(owner, list):
        owner.insert(key, owner[key])
    elif action == 2:
        owner[rng.choice(_KEYS)] = value
    elif action == 3 and type(owner[key]) is int:
        owner[key] += rng.choice([-16, -1, 1, 16])
    else:
        owner[key] = value
    return (before + json.dumps(root) + rest[end - 1 :]).encode("latin-1")


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])
