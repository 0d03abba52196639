"""The GPU back end: CUDA C through NVRTC, products through cuBLAS, and a step as one CUDA graph."""
