"""Data pipelines: a source, then steps such as `map`, `shuffle` and `batch`."""

# ruff: noqa: F403  # each topic file lists its own public names

from sporo._core.extension import publish as _publish

from . import audio as audio
from . import config as config
from . import text as text
from . import transforms as transforms
from . import vision as vision
from ._dataset import Dataset as Dataset
from ._dataset import zip_datasets as _zip_datasets
from ._engine.batching import BatchInfo as BatchInfo
from ._samplers import *
from ._sources.binary import *
from ._sources.cityscapes import CityscapesDataset as CityscapesDataset
from ._sources.coco import CocoDataset as CocoDataset
from ._sources.images import ImageFolderDataset as ImageFolderDataset
from ._sources.json_lines import JSONLinesDataset as JSONLinesDataset
from ._sources.manifest import ManifestDataset as ManifestDataset
from ._sources.mindrecord import MindDataset as MindDataset
from ._sources.named.arrays import *
from ._sources.named.photos import *
from ._sources.named.sounds import *
from ._sources.named.text import *
from ._sources.parquet import ParquetDataset as ParquetDataset
from ._sources.python import *
from ._sources.synthetic import *
from ._sources.tables.dataset import CSVDataset as CSVDataset
from ._sources.text import TextFileDataset as TextFileDataset
from ._sources.tfrecord import TFRecordDataset as TFRecordDataset
from ._sources.voc import VOCDataset as VOCDataset

zip = _zip_datasets

_publish(__name__)
