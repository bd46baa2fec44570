"""Files for serving an exported detector with Triton or DeepStream."""
