# What type checkers and editors see. At run time, `__init__.py` imports these on first use.

from whenwhere.data.events import Events as Events
from whenwhere.data.splits import Split as Split
from whenwhere.data.splits import k_core as k_core
from whenwhere.data.splits import split as split
from whenwhere.data.synthetic import generate as generate
from whenwhere.data.synthetic_shop import generate_shop as generate_shop
from whenwhere.errors import WhenwhereError as WhenwhereError
from whenwhere.experiments.comparison import compare as compare
from whenwhere.experiments.count_errors import count_errors as count_errors
from whenwhere.experiments.evaluation import Evaluation as Evaluation
from whenwhere.experiments.evaluation import evaluate as evaluate
from whenwhere.experiments.papers import reproduce as reproduce
from whenwhere.experiments.results import Comparison as Comparison
from whenwhere.experiments.tuning import tune as tune
from whenwhere.inference.query import Query as Query
from whenwhere.models import configure as configure
from whenwhere.models import register_model as register_model
from whenwhere.recommender.changing import Recommender as Recommender
from whenwhere.recommender.changing import load as load
from whenwhere.recommender.fitting import fit as fit
from whenwhere.reporting import report as report
from whenwhere.storage.reading import read as read

__version__: str
