"""Text transforms and vocabularies."""

from sporo._mindspore import publish as _publish

from ._bert import BasicTokenizer, BertTokenizer, WordpieceTokenizer
from ._sequences import Ngram, SlidingWindow, TruncateSequencePair
from ._tokens import AddToken, PythonTokenizer, ToNumber, Truncate, UnicodeCharTokenizer, WhitespaceTokenizer
from ._unicode import CaseFold, NormalizeForm, NormalizeUTF8, RegexReplace, RegexTokenizer, to_bytes, to_str
from ._vocab import Lookup, Vocab

__all__ = [
    "AddToken",
    "BasicTokenizer",
    "BertTokenizer",
    "CaseFold",
    "Lookup",
    "Ngram",
    "NormalizeForm",
    "NormalizeUTF8",
    "PythonTokenizer",
    "RegexReplace",
    "RegexTokenizer",
    "SlidingWindow",
    "ToNumber",
    "Truncate",
    "TruncateSequencePair",
    "UnicodeCharTokenizer",
    "Vocab",
    "WhitespaceTokenizer",
    "WordpieceTokenizer",
    "to_bytes",
    "to_str",
]

_publish(__name__)
