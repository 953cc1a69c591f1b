"""Where the time goes: each kernel's time and rates, with the source lines or ONNX nodes that it came from."""

from canter.profiler.profile import KernelTime, Profile, annotate, trace

__all__ = ["KernelTime", "Profile", "annotate", "trace"]
