"""What the engines compute, on plain arrays: no tensors and no hardware rules."""
