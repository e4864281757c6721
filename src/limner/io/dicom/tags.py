"""Values from headers, quickly: pydicom converts each anew, though a series repeats most on every slice."""

from functools import cache, lru_cache
from typing import Any

import pydicom
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.tag import BaseTag, Tag

#: What these hold depends on no other element, such as the character set.
_SELF_CONTAINED = ("CS", "DS", "IS", "TM", "UI", "US")


@cache
def _entry(name: str) -> tuple[BaseTag, bool]:
    return Tag(name), pydicom.datadict.dictionary_VR(name) in _SELF_CONTAINED


@lru_cache(maxsize=256)
def _converted(raw: RawDataElement) -> Any:
    return convert_raw_data_element(raw).value


def value_of(holder: pydicom.Dataset, name: str, default: Any = None) -> Any:
    """``default`` where the element is absent or empty."""
    tag, shared = _entry(name)
    element = holder.get_item(tag, keep_deferred=True)
    if element is None:
        return default
    if shared and isinstance(element, RawDataElement) and element.value:
        value = _converted(element._replace(value_tell=0))
    else:
        value = holder[tag].value
    return default if value is None or (isinstance(value, str) and not value) else value
