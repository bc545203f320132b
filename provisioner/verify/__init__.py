"""The checks of a built environment: files, libraries, compilers, kernels and entry points."""
