import pytest
from typer.testing import CliRunner

from canter.cli import app
from canter.errors import CanterError

GOOD = """func.func @main() -> tensor<i32> {
  %0 = stablehlo.constant dense<2> : tensor<i32>
  %1 = stablehlo.add %0, %0 : tensor<i32>
  return %1 : tensor<i32>
}
"""
FOLDED = """module {
  func.func public @main() -> (tensor<i32>) {
    %0 = stablehlo.constant dense<4> : tensor<i32>
    func.return %0 : tensor<i32>
  }
}
"""


def opt(*arguments, input=GOOD):
    return CliRunner().invoke(app, ["opt", *map(str, arguments)], input=input, catch_exceptions=False)


def test_standard_input_and_files_give_the_same(tmp_path):
    (tmp_path / "in.mlir").write_text(GOOD, encoding="utf-8-sig", newline="\r\n")
    assert opt("--passes", "cse,fold").stdout == opt(tmp_path / "in.mlir", "-p", "fold", input="").stdout == FOLDED
    assert opt("-p", "fold", "-o", tmp_path / "out.mlir").stdout == ""
    assert (tmp_path / "out.mlir").read_text() == FOLDED


def test_generic():
    assert '"stablehlo.add"(%0, %0) : (tensor<i32>, tensor<i32>) -> tensor<i32>' in opt("--generic").stdout


def test_reports_go_to_standard_error():
    result = opt("-p", "dce,fold", "--print-after-each", "--time-passes")
    assert result.stdout == FOLDED
    assert f"// After fold\n{FOLDED}" in result.stderr
    assert [line.split()[-1] for line in result.stderr.splitlines()[-4:]] == ["parse", "dce", "fold", "print"]


def test_a_bad_part_does_not_stop_the_others():
    result = opt(
        "--split-input-file", "-p", "fold", input="// -----\n".join([GOOD, GOOD.replace("%0, ", "%9, "), GOOD])
    )
    assert (result.exit_code, result.stdout) == (1, f"{FOLDED}// -----\n// -----\n{FOLDED}")
    assert "<stdin>:9:22" in result.stderr


def test_passes_are_listed_and_unknown_ones_refused():
    assert {"inline", "cse", "dce"} <= {line.split()[0] for line in opt("--list-passes").stdout.splitlines()}
    with pytest.raises(CanterError, match="no pass named 'inlin'"):
        opt("-p", "inlin")
