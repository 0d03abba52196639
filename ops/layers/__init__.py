"""The ops behind `gm.nn.functional`, in PyTorch's conventions."""
