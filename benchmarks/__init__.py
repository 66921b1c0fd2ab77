"""Speed, memory and accuracy beside their targets. Run one as `python -m benchmarks.NAME`."""
