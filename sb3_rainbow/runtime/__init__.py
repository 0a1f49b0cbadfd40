"""How the same computation runs fast: precision, CUDA graphs, threads and overlap."""
