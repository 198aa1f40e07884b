"""The ranges that numbers in the file must keep to."""

import math
from typing import Annotated

from attrs import frozen


@frozen(kw_only=True)
class Bounds:
    """What a number in the file may be. One below `floor` is raised to it; the rest refuse."""

    above: float = -math.inf
    least: float = -math.inf
    most: float = math.inf
    floor: float | None = None


Positive = Annotated[float, Bounds(above=0)]

NotNegative = Annotated[float, Bounds(least=0)]

Count = Annotated[int, Bounds(least=1)]

Port = Annotated[int, Bounds(least=0, most=65535)]
