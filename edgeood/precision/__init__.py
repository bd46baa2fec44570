"""FP16 and INT8: choosing which layers get them, and converting the graph."""
