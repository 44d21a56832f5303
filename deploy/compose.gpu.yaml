# Gives compose.site.yaml one NVIDIA GPU. The host needs the NVIDIA Container Toolkit.
services:
  site:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
