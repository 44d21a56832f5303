"""The `[[analysis]]` plug-ins. They need no images and do not import torch."""
