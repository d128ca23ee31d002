from ._coupled import coupled_trees
from ._diffmap import flow_diffmap
from ._evidence import flow_test, flow_transitions
from ._flowartist import flow_field, flowartist
from ._multislice import multislice
from ._project import project
from ._trace import trace
from ._two_step import two_step_diffmap, two_step_project
from ._velocity import velocity

__all__ = [
    "coupled_trees",
    "flow_diffmap",
    "flow_field",
    "flow_test",
    "flow_transitions",
    "flowartist",
    "multislice",
    "project",
    "trace",
    "two_step_diffmap",
    "two_step_project",
    "velocity",
]
