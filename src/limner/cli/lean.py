"""Spare a command the packages that its libraries load only in case they are wanted."""

import sys
import traceback
from importlib.abc import MetaPathFinder

#: Each package, and the module that tries it and does without. Together they take a third of the start.
_TRIED_BY = {
    "pydicom": "nibabel.optpkg",
    "requests": "pydicom.data.download",
    "cffi": "numba.core.typing.cffi_utils",
    "pandas": "sklearn.utils.fixes",
}


class _Refuser(MetaPathFinder):
    def find_spec(self, fullname: str, *_: object, **__: object) -> None:
        if fullname in _TRIED_BY and any(
            frame.f_globals.get("__name__") == _TRIED_BY[fullname]
            for frame, _ in traceback.walk_stack(sys._getframe())
        ):
            raise ModuleNotFoundError(fullname)


def skip_optional_imports() -> None:
    """Any other module can still import them. Not for the library, whose users may want those extras."""
    sys.meta_path.insert(0, _Refuser())
