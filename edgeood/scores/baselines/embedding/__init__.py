"""Those that read the input of the last layer."""
