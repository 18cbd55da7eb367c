"""Programs that need no library and no Python: as a C file, and on OpenCL and CUDA devices."""
