"""Speed, memory and accuracy. Run each as `./run python -m benchmarks.NAME`."""
