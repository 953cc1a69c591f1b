"""Devices, meshes and shardings, and the ops that carry them in a program."""

from canter.ops.sharding import lockstep
from canter.ops.sharding.annotations import (
    axis_index,
    constraint,
    global_type,
    local_type,
    manual_computation,
    meshes_of,
    of_parameters,
    of_results,
    replicated,
)
from canter.ops.sharding.mesh import (
    CPU,
    Device,
    Mesh,
    NamedSharding,
    PartitionSpec,
    Sharding,
    SingleDeviceSharding,
    as_names,
    describe,
)
