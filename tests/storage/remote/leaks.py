"""A secret to put in URLs, and where to look for it afterwards."""

import pickle
import traceback

SECRET = "hunter2-0123"


def signed(web, name):
    return f"{web.replace('://', f'://user:{SECRET}@')}/{name}?X-Amz-Signature={SECRET}%2F#{SECRET}"


def told_by(error):
    """Everything that an error tracker could find in an error and its chain."""
    texts = traceback.format_exception(error)
    while error:
        texts += [repr(error), repr(error.args), repr(vars(error)), str(pickle.dumps(error))]
        error = error.__cause__ or error.__context__
    return "\n".join(texts)
