"""Live comparisons with R, published experiments and benchmarks."""
