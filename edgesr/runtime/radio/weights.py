"""Finding the weights that sent a frame, by the tag in its header."""

import logging
from typing import Callable, Dict, Optional

from ..bundle import Bundle
from ..common.closing import Closing
from ..inference.codec import Codec
from .header import model_tag

log = logging.getLogger(__name__)


class Decoders(Closing):
    """A codec, and its earlier weights as `find_earlier` gives them by their tag."""

    def __init__(
        self, codec: Codec, find_earlier: Callable[[int], Optional[Bundle]] = lambda tag: None
    ) -> None:
        self.current, self._find_earlier = codec, find_earlier
        self._codecs: Dict[int, Codec] = {model_tag(codec.bundle.model_id): codec}

    def for_tag(self, tag: int) -> Optional[Codec]:
        if tag not in self._codecs:
            bundle = self._find_earlier(tag)
            if bundle is None:
                return None
            log.info("Frames from the earlier weights %s are decoded with those.", bundle.name)
            self._codecs[tag] = Codec(bundle, *self.current.options)
        return self._codecs[tag]

    def close(self) -> None:
        for codec in self._codecs.values():
            codec.close()
