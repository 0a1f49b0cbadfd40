"""Studies: variants compared over environments and seeds. Run ``python -m sb3_rainbow.study --help``."""
