"""Where tensors meet other libraries: NumPy's protocols and names, DLPack and the Array API."""
