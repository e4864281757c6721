"""Follow one group of labels from a drawn frame: predict, correct by the image, and learn."""

from collections import deque
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, pairwise

from limner.core.image import Image
from limner.methods.motion.drawing import Group
from limner.methods.motion.figure import Figure
from limner.methods.motion.frames import Sighting
from limner.methods.motion.regime import Regime
from limner.methods.motion.tissue import Tissue
from limner.models.dynamics import Dynamics, Learning
from limner.models.motion import Habit, MotionModel, check_model
from limner.models.outline import Outline

TRACKING = ("auto", "tissue", "figure", "adaptive", "stationary")
#: A target that is as good as unseen for so many frames in a row is lost.
PATIENCE = 25
#: A target is tracked from the first support up, and as good as unseen under the second.
SURE, _FAINT = 0.5, 0.2
_REPLAYED = 12  # frames


@dataclass(frozen=True, eq=False)
class Plan:
    method: str
    #: By label.
    habits: dict[int, Habit]
    frame_time: float | None
    learning: Learning
    backward: bool = False

    @classmethod
    def of(
        cls,
        method: str,
        model: MotionModel | None,
        frame_time: float | None,
        learning: Learning | None,
        groups: list[Group],
    ) -> Plan:
        drawn = {label: [*each.values()] for group in groups for label, each in group.outlines.items()}
        habits = (
            {}
            if model is None
            else check_model(model, drawn[min(drawn)][0].grid.ndim).habits_of(sorted(drawn))
        )
        usual = Learning(law=False, basis=False) if method == "stationary" else Learning()
        return cls(method, habits, frame_time, learning or usual)


def status_of(sighting: Sighting | None) -> str:
    if sighting is None:
        return "lost"
    return "tracked" if sighting.support >= SURE else "doubtful" if sighting.support else "hidden"


#: For each label of a group, what was found on a frame; None once it is lost.
type Found = list[Sighting | None]


class Follower:
    def __init__(self, frame: Image, drawn: dict[int, list[Outline]], plan: Plan) -> None:
        """Each label's outlines are on successive frames, the last of which is ``frame``."""
        self._plan, self._drawn = plan, drawn
        self._faint = [0] * len(drawn)
        latest = [outlines[-1] for outlines in drawn.values()]
        self._regime = Regime(frame, latest) if plan.method == "auto" and frame.grid.ndim == 2 else None
        #: The latest frames, to go through again should the target turn out to be a figure.
        self._recent: deque[tuple[Image, Found]] = deque(maxlen=_REPLAYED if self._regime else 0)
        self._recent.append((frame, [Sighting.of(outline, 1.0) for outline in latest]))
        self._steps = 0
        figure = plan.method not in ("auto", "tissue") or (self._regime and self._regime.colourful)
        self._tissue = None if figure else Tissue(frame, latest)
        self._start(frame, drawn)

    @property
    def lost(self) -> bool:
        return min(self._faint) > PATIENCE

    def step(self, frame: Image) -> list[Found]:
        """What is found on this frame, last; before it, any second thoughts about the frames just past."""
        found = self._found(frame)
        self._steps += 1
        if not (self._tissue and self._regime) or self.lost:
            return [found]
        self._recent.append((frame, found))
        if not self._is_figure(self._regime, frame, found):
            return [found]
        (first, start), *later = self._recent
        self._tissue, self._faint = None, [0] * len(found)
        pairs = zip(self._drawn, start, strict=True)
        self._start(
            first, self._drawn if len(later) == self._steps else {v: [s.make()] for v, s in pairs if s}
        )
        self._recent.clear()
        return [self._found(again) for again, _ in later]

    def _start(self, frame: Image, drawn: dict[int, list[Outline]]) -> None:
        plan = self._plan
        habits = [plan.habits.get(label) for label in drawn]
        self._dynamics = [
            cache(
                partial(
                    Dynamics,
                    outlines,
                    plan.learning,
                    habit.space if habit else None,
                    habit.at_rate(plan.frame_time, backward=plan.backward) if habit else [],
                )
            )
            for habit, outlines in zip(habits, drawn.values(), strict=True)
        ]
        self._unlearned = [deque[Sighting](maxlen=2 * PATIENCE) for _ in drawn]
        flow = plan.method in ("auto", "figure") and frame.grid.ndim == 2
        self._figures = [] if self._tissue else [Figure(frame, one[-1], flow=flow) for one in drawn.values()]

    def _found(self, frame: Image) -> Found:
        carried = self._tissue.step(frame) if self._tissue and not self.lost else None
        found: Found = []
        for number, faint in enumerate(self._faint):
            if faint > PATIENCE:
                found.append(None)
                continue
            sighting = carried[number] if carried else self._predicted_and_corrected(number, frame)
            self._unlearned[number].append(sighting)
            self._faint[number] = faint + 1 if sighting.support < _FAINT else 0
            found.append(sighting)
        return found

    def _predicted_and_corrected(self, number: int, frame: Image) -> Sighting:
        # Tissue needs a prediction only where it is hidden, so the learning waits until then.
        dynamics, unlearned = self._dynamics[number](), self._unlearned[number]
        while unlearned:
            earlier = unlearned.popleft()
            dynamics.observe(earlier.make(), earlier.support)
        predicted = dynamics.predict()
        seen = self._figures[number].step(frame, predicted) if self._figures else None
        return seen or Sighting.of(predicted.outline(), 0.0)

    def _is_figure(self, regime: Regime, frame: Image, found: Found) -> bool:
        if (self._steps > 4 and self._steps % 4) or not _seen(self._recent[0][1]):
            return False
        if (sightings := _seen(found)) and regime.changed_shape(frame, sightings):
            return True
        if self._steps < 2 or any(one.support > 0.85 for one in sightings):
            return False
        # By now the outline may have slipped off, so the evidence comes from when it had not.
        return all(
            _seen(then) and regime.travelled(earlier, [one.make() for one in _seen(then)], later)
            for (earlier, then), (later, _) in islice(pairwise(self._recent), 2)
        )


def _seen(found: Found) -> list[Sighting]:
    """All of them, or none unless all were seen."""
    seen = [one for one in found if one and one.support]
    return seen if len(seen) == len(found) else []
