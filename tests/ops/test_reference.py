import runpy
from pathlib import Path

from canter import ops

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "op_reference.py"))


def test_the_reference_is_current():
    assert TOOL["PAGE"].read_text(encoding="utf-8") == TOOL["page"](), "run tools/op_reference.py"


def test_the_reference_lists_every_op():
    page = TOOL["page"]()
    for kind in vars(ops).values():
        if isinstance(kind, ops.definition.OpKind):
            name = kind.name.removeprefix("stablehlo.")
            assert f"`{name}`" in page or f"`{name}(" in page
