from . import forms as forms
from . import testing as testing
from .checking import Report as Report
from .checking import check as check
from .comparison import compare as compare
from .each import solve_each as solve_each
from .errors import NoExactSolution as NoExactSolution
from .errors import NoPosterior as NoPosterior
from .inference import plan as plan
from .inference import sample as sample
from .inference import solve as solve
from .paths import data_path as data_path
from .paths import mixture_path as mixture_path
from .paths import power_path as power_path
from .planning.plan import Plan as Plan
from .plots import multiplication_table as multiplication_table
from .plots import plot_check as plot_check
from .plots import plot_entropy as plot_entropy
from .plots import plot_multiplication as plot_multiplication
from .plots import plot_narrowing as plot_narrowing
from .plots import plot_simplex as plot_simplex
from .posterior import Estimate as Estimate
from .posterior import Marginal as Marginal
from .posterior import Posterior as Posterior

__version__: str
