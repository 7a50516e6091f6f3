"""Batches as PyTorch tensors."""

from .dataset import TorchDataset

__all__ = ["TorchDataset"]
