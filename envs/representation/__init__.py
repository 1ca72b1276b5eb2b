"""Linear features learned with CTRL (Zhang et al. 2022). Only `ctrl` and `layers` import torch."""
