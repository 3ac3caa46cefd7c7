"""The kinds of block. The planner offers each variable to them in this order."""

from tableball.blocks.conjugate.block import Conjugate
from tableball.blocks.contract import ClosedForm
from tableball.blocks.gaussian.block import Gaussian
from tableball.blocks.tables.block import Tables

BLOCKS: list[type[ClosedForm]] = [Conjugate, Gaussian, Tables]
