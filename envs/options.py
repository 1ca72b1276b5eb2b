"""Types for the keyword options of environments, attackers and victims.

The testbed reads a component's options from its signature and checks the user's values against these
annotations before anything starts.
"""

from typing import Annotated

from annotated_types import Ge, Gt, Le

Count = Annotated[int, Ge(1)]
Index = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
DiscountFactor = Annotated[float, Gt(0), Le(1)]
"""1 stands for average reward."""
Probability = Annotated[float, Ge(0), Le(1)]
