"""What fitting leaves behind: frozen arrays that rank items. Nothing here imports PyTorch."""
