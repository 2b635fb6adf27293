"""Finding the weights that sent a frame, by their id."""

import logging
from fractions import Fraction
from typing import Callable, Dict, Optional

from ..bundle import Bundle
from ..common.closing import Closing
from ..common.errors import EdgesrError
from ..inference.codec import Codec
from ..inference.ratios import halvings_for, ratios_of
from .header import Header

log = logging.getLogger(__name__)

_TAG_DIGITS = 4


class Decoders(Closing):
    """A codec, and its earlier weights for what was sent with those.

    A shipped codec NAME keeps them beside it as NAME-TAG, where TAG is how their id begins.
    `locate` gives the bundle for a TAG, or raises EdgesrError.
    """

    def __init__(self, codec: Codec, locate: Optional[Callable[[str], Bundle]] = None) -> None:
        self._current, self._locate = codec, locate
        self._codecs: Dict[str, Optional[Codec]] = {codec.bundle.model_id[:_TAG_DIGITS]: codec}

    def for_id(self, model_id: str, source: str, name: Optional[str] = None) -> Codec:
        """The codec whose id is or begins with `model_id`. `source` and `name` are for messages."""
        tag, ours = model_id[:_TAG_DIGITS], self._current.bundle
        if tag not in self._codecs:
            self._codecs[tag] = self._earlier(tag)
        codec = self._codecs[tag]
        if codec is None or not codec.bundle.model_id.startswith(model_id):
            theirs = f"the model {name!r}" if name else "another model"
            raise EdgesrError(
                f"{source} was sent with {theirs} (id {model_id!r:.40}), not {ours.name!r} "
                f"(id {ours.model_id!r}). Receive it with the model that sent it."
            )
        return codec

    def for_header(self, header: Header, source: str) -> Codec:
        return self.for_id(f"{header.model:0{_TAG_DIGITS}x}", source)

    def ratio_of(self, header: Header, source: str) -> Fraction:
        bundle = self.for_header(header, source).bundle
        ratio = ratios_of(bundle)[0] / 2**header.halvings
        halvings_for(bundle, ratio, source)  # refuses one that these weights cannot have sent
        return ratio

    def _earlier(self, tag: str) -> Optional[Codec]:
        if self._locate is None or not tag.isalnum():
            return None
        try:
            bundle = self._locate(tag)
        except EdgesrError:
            return None
        log.info("Frames from the earlier weights %s are decoded with those.", bundle.name)
        return Codec(bundle, *self._current.options)

    def close(self) -> None:
        for codec in filter(None, self._codecs.values()):
            codec.close()
