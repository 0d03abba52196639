"""Every op family and layer, forward and backward, beside PyTorch."""
