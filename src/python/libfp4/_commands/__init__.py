"""The commands of `python -m libfp4`. Each imports PyTorch only once it runs."""
