"""Which cases differ from the rest of their cohort."""

from collections import defaultdict

import numpy as np

from limner.cohort.records import CaseResult

_FEWEST, _SPREADS, _LEAST_RATIO = 5, 3.5, 1.5


def add_doubts(results: list[CaseResult]) -> None:
    """Note each measure that is far from the median for its command, or absent where nearly all have it."""
    by_command: dict[str, list[CaseResult]] = defaultdict(list)
    for result in results:
        if result.status == "ok" and (result.measures or not result.doubts):
            by_command[result.command].append(result)
    for cases in by_command.values():
        for name in dict.fromkeys(name for case in cases for name in case.measures):
            found = [case.measures.get(name) for case in cases]
            values = np.array([value if isinstance(value, int | float) else np.nan for value in found])
            if len(sized := values[(values > 0) & np.isfinite(values)]) < max(_FEWEST, 0.8 * len(cases)):
                continue
            median = np.median(sized)
            spread = 1.4826 * np.median(
                np.abs(np.log(sized / median))
            )  # a standard deviation, were they normal
            ratio = max(np.exp(_SPREADS * spread), _LEAST_RATIO)
            for case, value in zip(cases, values, strict=True):
                if np.isnan(value):
                    case.doubts.append(f"it has no {name}, as the others do")
                elif not median / ratio <= value <= median * ratio:
                    case.doubts.append(f"{name} is {value:.4g}, and usually {median:.4g}")
