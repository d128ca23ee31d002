from ._compare import flow_compare
from ._coupled import coupled_trees
from ._course import flow_cycles, flow_fates, flow_time
from ._diffmap import flow_diffmap
from ._drivers import flow_drivers
from ._evidence import flow_test, flow_transitions
from ._flowartist import flow_field, flowartist
from ._multislice import multislice
from ._project import project
from ._trace import trace
from ._two_step import two_step_diffmap, two_step_project
from ._velocity import velocity

__all__ = [
    "coupled_trees",
    "flow_compare",
    "flow_cycles",
    "flow_diffmap",
    "flow_drivers",
    "flow_fates",
    "flow_field",
    "flow_test",
    "flow_time",
    "flow_transitions",
    "flowartist",
    "multislice",
    "project",
    "trace",
    "two_step_diffmap",
    "two_step_project",
    "velocity",
]
