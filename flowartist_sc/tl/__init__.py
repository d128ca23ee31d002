"""Tools: learn a map and its flow, test the flow, and follow it."""

from ._diffmap import flow_diffmap
from ._evidence import flow_test, flow_transitions
from ._flowartist import flow_field, flowartist
from ._project import project
from ._trace import trace

__all__ = ["flow_diffmap", "flow_field", "flow_test", "flow_transitions", "flowartist", "project", "trace"]
