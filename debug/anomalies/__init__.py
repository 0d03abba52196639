"""Where a NaN came from: `detector.py` watches, `trails.py` follows an element back, `report.py` tells."""
