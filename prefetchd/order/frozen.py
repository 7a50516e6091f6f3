"""Every constant that a saved state depends on.

Changing one changes the order. That needs a new `ORDER_VERSION`, with the old order kept beside it.
The same goes for the arithmetic in this folder, in `codec/hashing.py`, and in `native/order.c` and
`native/packing.c`.
"""

ORDER_VERSION = 1

# What a key that is derived from the seed is for.
FILES, ROTATION, WINDOWS, RECORDS, BUCKETS, IMAGES, TRANSFORM = range(7)

# A Feistel network is not uniform on a small domain, so up to this many items are sorted instead.
MOST_SORTED_ITEMS = 4096
FEISTEL_ROUNDS = 8

# The default shuffle buffer, where a record weighs its mean payload and `RECORD_WEIGHT_BYTES`.
SHUFFLE_BUFFER_BYTES = 32 << 20
LEAST_SHUFFLE_BUFFER_BATCHES = 5
RECORD_WEIGHT_BYTES = 80
# The mean payload is that of the records that start in the first bytes of a few files.
SAMPLED_FILES = 8
SAMPLED_BYTES_A_FILE = 64 << 10
GUESSED_PAYLOAD_BYTES = 944  # if none of those is sound

# How many files are interleaved: of one source, and of all the sources of a Mix.
MOST_LANES = 8
MOST_LANES_OF_A_MIX = 16

# Unshuffled reading is bookmarked this often, so a resume reads this much again at most.
BOOKMARK_INTERVAL_BYTES = 4 << 20

# `bucket_by` sorts this many batches at a time. A shorter tail than the least joins the last sort.
BUCKET_WINDOW_BATCHES = 32
LEAST_BUCKET_WINDOW_BATCHES = 16

LARGEST_MIX_DENOMINATOR = 1 << 24

# `Packed(whole=True)` arranges about this many values at a time, within these numbers of rows.
USUAL_GROUP_VALUES = 1 << 20
LEAST_GROUP_ROWS, MOST_GROUP_ROWS = 32, 128
