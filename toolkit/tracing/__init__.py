"""From a call to a graph, and the cache of compiled functions."""

from toolkit.tracing.trace import body as body
from toolkit.tracing.trace import current as current
from toolkit.tracing.trace import differentiating as differentiating
from toolkit.tracing.trace import is_inside_scan as is_inside_scan
from toolkit.tracing.trace import is_stash as is_stash
from toolkit.tracing.trace import located as located
from toolkit.tracing.trace import note_in_place as note_in_place
from toolkit.tracing.trace import purpose as purpose
from toolkit.tracing.trace import refuse_inside_scan as refuse_inside_scan
