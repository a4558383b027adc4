"""The image transforms under their MindSpore 1.x names. This `Normalize` takes CHW and this `Decode` gives PIL."""

from sporo._core.extension import publish as _publish

from . import HWC2CHW as HWC2CHW
from . import AdjustGamma as AdjustGamma
from . import AutoContrast as AutoContrast
from . import Border as Border
from . import CenterCrop as CenterCrop
from . import Equalize as Equalize
from . import FiveCrop as FiveCrop
from . import Grayscale as Grayscale
from . import HsvToRgb as HsvToRgb
from . import Inter as Inter
from . import Invert as Invert
from . import LinearTransformation as LinearTransformation
from . import MixUp as MixUp
from . import Pad as Pad
from . import RandomAffine as RandomAffine
from . import RandomColor as RandomColor
from . import RandomColorAdjust as RandomColorAdjust
from . import RandomCrop as RandomCrop
from . import RandomErasing as RandomErasing
from . import RandomGrayscale as RandomGrayscale
from . import RandomHorizontalFlip as RandomHorizontalFlip
from . import RandomLighting as RandomLighting
from . import RandomPerspective as RandomPerspective
from . import RandomResizedCrop as RandomResizedCrop
from . import RandomRotation as RandomRotation
from . import RandomSharpness as RandomSharpness
from . import RandomVerticalFlip as RandomVerticalFlip
from . import Resize as Resize
from . import RgbToHsv as RgbToHsv
from . import TenCrop as TenCrop
from . import ToPIL as ToPIL
from . import ToTensor as ToTensor
from . import ToType as ToType
from . import UniformAugment as UniformAugment
from ._pil_defaults import Cutout as Cutout
from ._pil_defaults import Decode as Decode
from ._pil_defaults import Normalize as Normalize

_publish(__name__)
