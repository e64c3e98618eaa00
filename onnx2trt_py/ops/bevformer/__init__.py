"""Stand-ins for the plugins of BEVFormer_tensorrt."""
