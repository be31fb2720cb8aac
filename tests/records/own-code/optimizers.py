from torch.optim import SGD, AdamW

__all__ = ["SGD", "AdamW"]
