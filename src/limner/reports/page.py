"""What every report shares: the template engine, inline pictures, and axis ticks."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import PIL.Image

from limner.core.arrays import Bools, Floats
from limner.core.segments import distinct_colour


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("limner.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.get_template(template).stream(values).dump(str(path), "utf-8", errors="replace")


def windowed(values: Floats, window: tuple[float, float]) -> PIL.Image.Image:
    return PIL.Image.fromarray(
        np.interp(np.nan_to_num(values, nan=window[0]), window, (0, 255)).astype(np.uint8)
    )


def inline_picture(values: Floats, window: tuple[float, float]) -> str:
    """A ``data:`` address of ``values`` in grey, black at the window's bottom and white at its top."""
    stream = io.BytesIO()
    windowed(values, window).save(stream, "PNG", compress_level=1)
    return inline(stream.getvalue(), "image/png")


def inline(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def polyline(points: Floats) -> str:
    """The ``points`` attribute of an SVG line."""
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points.tolist())


def outline_points(mask: Bools, scale: Floats) -> list[str]:
    """A `polyline` for each edge of a 2D ``mask``, whose pixels are ``scale`` wide and high."""
    from skimage.measure import find_contours

    return [polyline((line[:, ::-1] - 0.5) * scale) for line in find_contours(np.pad(mask, 1), 0.5)]


def ticks(largest: float, most: int) -> list[float]:
    """Up to about ``most`` round numbers from 0 to ``largest``."""
    power = 10 ** np.floor(np.log10(largest / most))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * most >= largest)
    return [float(f"{value:.6g}") for value in np.arange(0, largest * 1.0001, step)]


def colour(number: int) -> str:
    red, green, blue = (round(255 * share) for share in distinct_colour(number))
    return f"#{red:02x}{green:02x}{blue:02x}"


def grey_window(values: Floats, lower: float, upper: float) -> tuple[float, float]:
    low, high = np.quantile(values[np.isfinite(values)], [lower, upper])
    return float(low), float(max(high, np.nextafter(low, np.inf)))


def curve(values: Floats) -> dict[str, Any]:
    """A line chart of ``values`` against their numbers, for the ``curve`` macro."""
    top, numbers = float(values.max()) * 1.05 or 1.0, np.arange(len(values)) + 1
    places = np.column_stack(
        [45 + 290 * (np.arange(len(values)) + 0.5) / len(values), 170 - 160 * values / top]
    )
    return {
        "line": polyline(places),
        "across": list(zip(places[:, 0].round(1), numbers, strict=True))[:: len(values) // 12 + 1],
        "up": [(round(170 - 160 * tick / top, 1), f"{tick:g}") for tick in ticks(top, 5)],
    }
