"""Running printed programs through OpenCL and CUDA."""
