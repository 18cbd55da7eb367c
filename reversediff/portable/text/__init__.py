"""One printer from statements to C, OpenCL C and CUDA."""
