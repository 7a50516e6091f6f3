"""Feature specs: what a user says about each column. `columns/` acts on them."""

from .base import MAX_FEATURES as MAX_FEATURES
from .base import Features as Features
from .base import Spec as Spec
from .base import as_source as as_source
from .base import checked_features as checked_features
from .base import step_of as step_of
from .checks import fitted as fitted
from .checks import is_fixed as is_fixed
from .images import MAX_IMAGE_PIXELS as MAX_IMAGE_PIXELS
from .images import STORED as STORED
from .images import Boxes as Boxes
from .images import EncodedImage as EncodedImage
from .images import EncodedMask as EncodedMask
from .images import check_pixel_limit as check_pixel_limit
from .lists import FeatureList as FeatureList
from .values import Fixed as Fixed
from .values import Padded as Padded
from .values import Ragged as Ragged
from .values import Raw as Raw
from .values import SerializedTensor as SerializedTensor
from .values import Text as Text
from .whole_records import Key as Key
from .whole_records import Payload as Payload
from .windows import Window as Window
