"""From the stages of a plan to LLVM functions."""
