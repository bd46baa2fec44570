"""Running the deployed network over images, and storing what it gives."""
