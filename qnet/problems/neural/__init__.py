"""`problem: torch`, which trains any `torch.nn.Module`. Only `kind` can be imported without PyTorch."""
