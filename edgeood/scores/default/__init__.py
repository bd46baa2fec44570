"""The default method, and `blend`, from which it grew."""
